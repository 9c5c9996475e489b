// Takes a release's fixtures from a recording: the fewest items that still show everything that the recording does.
// Usage: tsx scripts/keep-stored.ts RECORDING BUILD VERSION, where BUILD is the checkout that made the recording.
import { existsSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { historyToJSON } from '@temporalio/common/lib/proto-utils';
import proto from '@temporalio/proto';
import { defaultsIn, schemasOf } from '../test/support/stored.js';

const [recording, build, version] = process.argv.slice(2);
const target = `test/stored/${version}`;
if (existsSync(`${target}/defaults.json`)) throw new Error(`${version} is recorded already. Never record it again`);
mkdirSync(`${target}/histories`, { recursive: true });

/** Each time takes the item with the most new features for its size. */
function fewest(items, featuresOf) {
  const left = items.map((item) => ({ item, size: JSON.stringify(item).length, features: new Set(featuresOf(item)) }));
  const worth = ({ features, size }) => features.size / Math.sqrt(size);
  const kept = [];
  for (;;) {
    const best = left.reduce((a, b) => (worth(b) > worth(a) ? b : a));
    if (best.features.size === 0) return kept;
    kept.push(best.item);
    for (const feature of [...best.features]) for (const { features } of left) features.delete(feature);
  }
}

const parse = (text) => (typeof text === 'string' && /^[[{]/.test(text) ? JSON.parse(text) : text);

/** The paths of a value's fields, also within JSON text. `depth` keeps the keys of maps out. */
function fieldsOf(given, depth) {
  const value = parse(given);
  if (typeof value !== 'object' || value === null || depth === 0) return [];
  return Object.entries(value).flatMap(([key, inner]) => {
    const name = Array.isArray(value) || /^\S*\d\S*$/.test(key) ? '*' : key.replace(/ (on|of|to) .*/, '');
    return [name, ...fieldsOf(inner, depth - 1).map((path) => `${name}.${path}`)];
  });
}

function keepLines(name, featuresOf, toItems = (item) => item) {
  const items = readFileSync(`${recording}/${name}.jsonl`, 'utf8').trim().split('\n').map(parse).flatMap(toItems);
  const lines = fewest(items, featuresOf).map((item) => `${JSON.stringify(item).replaceAll(build, '/slipway')}\n`);
  writeFileSync(`${target}/${name}.jsonl`, lines.sort().join(''));
}

/** Histories name the machine that made them. */
function anonymous(key, value) {
  if (key === 'identity') return 'worker';
  if (key === 'stackTrace') return undefined;
  if (key === 'data')
    return Buffer.from(
      Buffer.from(value, 'base64').toString('latin1').replaceAll(build, '/slipway'),
      'latin1',
    ).toString('base64');
  return value?.kind === 'TASK_QUEUE_KIND_STICKY' ? { ...value, name: 'sticky' } : value;
}

function readHistory(file) {
  const history = proto.temporal.api.history.v1.History.decode(readFileSync(`${recording}/histories/${file}`));
  return JSON.parse(historyToJSON(history), anonymous);
}

const startOf = ({ events }) => events[0].workflowExecutionStartedEventAttributes;

/** What a workflow has met and done, and which activity has followed which. */
function storyOf(history) {
  const activities = [];
  const happenings = history.events.map((event) => {
    const { activityType, signalName, heartbeatTimeout, cause } =
      Object.entries(event).find(([key]) => key.endsWith('Attributes'))?.[1] ?? {};
    if (activityType) activities.push(activityType.name);
    return [event.eventType, activityType?.name, signalName, activityType && heartbeatTimeout, cause].join();
  });
  const { workflowType, continuedExecutionRunId, parentWorkflowExecution } = startOf(history);
  const origin = [Boolean(continuedExecutionRunId), Boolean(parentWorkflowExecution)].join();
  const orders = activities.map((name, index) => `${activities[index - 1]} ${name}`);
  return [origin, ...happenings, ...orders].map((feature) => `${workflowType.name} ${feature}`);
}

const schemas = await schemasOf(`${build}/dist`);
// Some tests run workflows of their own, wrong code under Slipway's names, or a codec.
const isOwn = (history) =>
  startOf(history).workflowType.name in schemas.workflows &&
  JSON.stringify(history).includes('core_patch') &&
  !JSON.stringify(history).includes(btoa('binary/encrypted').slice(0, 20));
const counts = {};
for (const history of fewest(readdirSync(`${recording}/histories`).map(readHistory).filter(isOwn), storyOf)) {
  const { name } = startOf(history).workflowType;
  counts[name] = (counts[name] ?? 0) + 1;
  writeFileSync(`${target}/histories/${name}-${counts[name]}.json`, `${JSON.stringify(history)}\n`);
}

keepLines(
  'heartbeats',
  ({ activity, carried }) =>
    [activity, ...fieldsOf(carried, 4).filter((path) => /^(memory|\w+$)/.test(path))].map((path) =>
      path.startsWith('memory') ? `${activity} ${path}` : path,
    ),
  (item) => (item.carried?.version ? item : []),
);
keepLines('schedules', ({ scheduleId }) => [scheduleId]);
keepLines(
  'records',
  (record) => fieldsOf(record, 4),
  ({ body: { metadata, data, spec } }) => [
    ...Object.entries({ ...metadata?.annotations, ...spec?.template?.metadata?.annotations })
      .filter(([key, text]) => key.startsWith('slipway.dev/') && text?.startsWith('{'))
      .map(([key, text]) => ({ annotations: { [key]: text } })),
    ...(data?.version && metadata.name ? [{ name: metadata.name, labels: metadata.labels, data }] : []),
  ],
);
writeFileSync(`${target}/defaults.json`, `${JSON.stringify(defaultsIn(schemas), null, 1)}\n`);
