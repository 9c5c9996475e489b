import { Worker } from '@temporalio/worker';
import { describe, expect, it } from 'vitest';
import { createActivities } from '../../src/activities/index.js';
import { withDefaultsOf } from '../../src/contracts/defaults.js';
import { NODE_WORKFLOW } from '../../src/contracts/maintenance.js';
import { ROOT } from '../support/processes.js';
import { logged } from '../support/runtime.js';
import { readStored, RELEASES, storedHistories } from '../support/stored.js';

const workflowBundle = { codePath: `${ROOT}dist/workflow-bundle.js` };
const histories = Object.keys(RELEASES).flatMap(storedHistories);

async function failuresOf(replayed) {
  const failed = [];
  const names = replayed.map(({ name }) => name);
  const given = replayed.map(({ start, history }) => ({ workflowId: start.workflowId, history }));
  for await (const { error } of Worker.runReplayHistories({ workflowBundle }, given)) {
    const name = names.shift();
    if (error) failed.push(`${name}: ${error.name}`);
  }
  return failed;
}

describe('the histories of 0.2.0', () => {
  // The others are from builds before the release.
  const released = storedHistories('0.2.0').filter(({ name }) => !name.includes('candidate'));
  const workflowsWith = (sign) =>
    released
      .filter(({ history }) => JSON.stringify(history).includes(sign))
      .map(({ start }) => start.workflowType.name);

  it('cover every workflow of that release', () => {
    const names = Object.keys(JSON.parse(readStored('0.2.0', 'defaults.json'))).filter((key) =>
      key.startsWith('workflow '),
    );
    expect(new Set(workflowsWith('').map((name) => `workflow ${name}`))).toEqual(new Set(names));
  });

  const PARENTS = ['rollOut', 'maintainNodes', 'repairGpu'];
  it.each([
    ['a failure', '"workflowExecutionFailedEventAttributes"', [...PARENTS, NODE_WORKFLOW, 'bringUp']],
    ['a cancel', '"workflowExecutionCanceledEventAttributes"', [...PARENTS, NODE_WORKFLOW, 'drain']],
    ['a pause', '"signalName":"pause"', PARENTS],
    ['a pause after a failure', '"signalName":"retry"', [NODE_WORKFLOW, 'bringUp']],
    ['a quiet wait', '"heartbeatTimeout":"80s"', [NODE_WORKFLOW, 'drain']],
    ['a run that continues as new', '"workflowExecutionContinuedAsNewEventAttributes"', PARENTS],
    ['a run that was continued', '"continuedExecutionRunId"', PARENTS],
    ['a reset', '"WORKFLOW_TASK_FAILED_CAUSE_RESET_WORKFLOW"', ['rollOut', 'maintainNodes', NODE_WORKFLOW]],
    ["a wait for an earlier history's child", '"name":"slipwayAwaitRun"', PARENTS],
  ])('cover %s', (_, sign, workflows) => {
    expect(workflowsWith(sign)).toEqual(expect.arrayContaining(workflows));
  });
});

it('replays every stored history, and none with another step', async () => {
  const paused = histories.find(({ name }) => name === '0.1.0/bringUp-paused.json');
  const history = JSON.parse(
    JSON.stringify(paused.history).replaceAll('"name":"deployDevicePlugin"', '"name":"untaint"'),
  );
  logged.length = 0;
  expect(await failuresOf([...histories, { ...paused, name: 'altered', history }])).toEqual([
    'altered: DeterminismViolationError',
  ]);
  expect(logged.filter(({ level }) => level === 'ERROR')).toEqual([]);
});

it.each(Object.entries(RELEASES))(
  'has every activity that %s scheduled, and parses its input',
  (release, { format }) => {
    const activities = createActivities({});
    // One is from a build whose input the release itself would have refused.
    const valid = storedHistories(release).filter(({ name }) => !name.includes('unreleased'));
    const scheduled = valid.flatMap(({ history }) =>
      history.events.flatMap((event) => event.activityTaskScheduledEventAttributes ?? []),
    );
    const problems = scheduled.flatMap(({ activityType: { name }, input }) => {
      if (!activities[name]) return `${name} is gone`;
      const { schema } = activities[name];
      const given = schema && JSON.parse(Buffer.from(input.payloads[0].data, 'base64'));
      const { error } = schema ? withDefaultsOf(format, schema).safeParse(given) : {};
      return error ? `${name}: ${error.message}` : [];
    });
    expect(scheduled.length).toBeGreaterThan(100);
    expect(problems).toEqual([]);
  },
);
