import { expect, it } from 'vitest';
import { MOST_CLUSTER_ROWS } from '../../src/contracts/fleet.js';
import { emptyReport } from '../../src/contracts/report.js';
import { briefOf, displayName } from '../../src/contracts/run-brief.js';
import { notifyUrl } from '../../src/connection.js';
import { toMessage } from '../../src/activities/notices/webhook.js';
import { countEnding, emptyTally, rowsOf } from '../../src/workflows/fleet/tally.js';

it.each([
  [{ name: 'prod', kubeconfig: '/a/b.yaml', context: 'c' }, 'prod'],
  [{ kubeconfig: '/home/me/.kube/config', context: 'eu-1' }, 'eu-1'],
  [{ kubeconfig: '/etc/slipway/gpu-1.yaml:/other', context: 'default' }, 'gpu-1'],
  [{ kubeconfig: '/clusters/gpu-2/admin.conf', context: 'kubernetes-admin@kubernetes' }, 'gpu-2/admin'],
  [{ secret: { namespace: 'fleet', name: 'gpu-3' }, context: 'gpu-3-admin@gpu-3' }, 'fleet/gpu-3'],
  [{ sealed: 'x', context: 'eu-2' }, 'eu-2'],
  [{ inCluster: true }, 'in-cluster'],
])('shows %j as %s', (cluster, name) => expect(displayName(cluster)).toBe(name));

const waiting = (id, more = {}) => ({ steps: [{ id, title: id, state: 'running', waitingFor: 'x', ...more }] });
const holding = (type) => ({
  ...waiting('keep'),
  workflow: 'reconcileGpuStack',
  conditions: [{ type, status: 'True', reason: 'Why' }],
});

it.each([
  [{}, 'working', undefined],
  [waiting('drain'), 'blocked', 'drain'],
  [waiting('drain', { waitReason: 'Jobs' }), 'blocked', 'Jobs'],
  [waiting('deploy', { waitReason: 'Gpus', findings: [{ code: 'NoDriver' }] }), 'blocked', 'NoDriver'],
  [waiting('takeNode', { isPaused: true }), 'paused', 'retry'],
  [{ state: 'paused', nodes: { awaits: 'resume' } }, 'paused', 'resume'],
  [holding('Ready'), 'working', undefined],
  [holding('Errored'), 'needs-attention', 'Why'],
  [{ state: 'failed', failure: { reason: 'Deadline' } }, 'failed', 'Deadline'],
])('lists a run with %j as %s', (progress, state, reason) => {
  const brief = briefOf({ workflow: 'drain', state: 'running', steps: [], ...emptyReport(), ...progress });
  expect([brief.state, brief.reason]).toEqual([state, reason]);
});

it("keeps a roll-out's rows bounded, and those with a problem first", () => {
  const tally = emptyTally();
  const failure = { type: 'TimedOut', reason: 'Deadline', message: 'late' };
  for (let place = 0; place < 1000; place++)
    countEnding(tally, { place, label: `c${place}` }, place % 100 === 99 ? { failure } : { report: emptyReport() });
  expect(rowsOf(tally)).toHaveLength(MOST_CLUSTER_ROWS);
  expect(rowsOf(tally).filter(({ state }) => state === 'failed')).toHaveLength(10);
});

it("lets no cluster's text become a mention in Slack", () => {
  const run = { workflow: 'drain', workflowId: 'a/b', runId: 'r' };
  const { text } = toMessage(
    { ...run, event: 'failed', cluster: '<!channel>', message: 'a & b' },
    { uiUrl: 'http://ui', namespace: 'n' },
  );
  expect(text).toBe('drain on &lt;!channel&gt; failed: a &amp; b\nhttp://ui/namespaces/n/workflows/a%2Fb/r/timeline');
});

it.each(['hooks.example.com/s3cret', 'ftp://example.com/s3cret', 'https://me:s3cret@example.com'])(
  'refuses the webhook %s without quoting it',
  (url) => expect(() => notifyUrl(url)).toThrow(/^SLIPWAY_NOTIFY_URL must be(?!.*s3cret)/),
);

it("says when a fleet's report has no room for more faults, and lists the longest wait first", () => {
  const tally = emptyTally();
  for (const [place, since] of ['2026-02-01T00:00:00Z', '2026-01-01T00:00:00Z'].entries()) {
    const faults = Array(300).fill({ node: 'a', since, outcome: 'repaired' });
    const faultReport = { waiting: [{ node: 'a', since }], faults, gpuHoursLost: 0, repeatOffenders: [] };
    countEnding(tally, { place, label: `c${place}` }, { report: emptyReport(), faultReport });
  }
  expect([tally.faultReport.waiting.map(({ cluster }) => cluster), tally.report.warnings]).toEqual([
    ['c1', 'c0'],
    [expect.stringContaining('Only the first 500 faults')],
  ]);
});
