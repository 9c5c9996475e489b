// With SLIPWAY_TEST_RECORD naming a folder, the tests leave there all that Slipway stored while they ran.
// scripts/keep-stored.ts takes a release's fixtures from that folder.
import { appendFileSync, mkdirSync, writeFileSync } from 'node:fs';
import { ROOT } from './processes.js';

const FOLDER = process.env.SLIPWAY_TEST_RECORD;
if (FOLDER) mkdirSync(`${FOLDER}/histories`, { recursive: true });

const append = (name, value) => appendFileSync(`${FOLDER}/${name}.jsonl`, `${JSON.stringify(value)}\n`);

export const recordingEnv = FOLDER ? { NODE_OPTIONS: `--import ${ROOT}test/support/record-heartbeats.js` } : {};

/** The writes that hold one of Slipway's records. */
export function recordWrite({ method, url, body }) {
  if (FOLDER && method !== 'GET' && body.startsWith('{') && /"version\\?":"?1\b/.test(body) && !url.includes('dryRun'))
    append('records', { path: url.split('?')[0], body: JSON.parse(body) });
}

export async function recordTemporal({ client }) {
  if (!FOLDER || !client) return;
  const service = client.workflowService;
  for await (const { workflowId, runId } of client.workflow.list()) {
    const history = await client.workflow.getHandle(workflowId, runId).fetchHistory();
    writeFileSync(`${FOLDER}/histories/${runId}.bin`, history.constructor.encode(history).finish());
  }
  for await (const { scheduleId } of client.schedule.list()) {
    const { schedule } = await service.describeSchedule({ namespace: 'default', scheduleId });
    append('schedules', { scheduleId, schedule });
  }
}
