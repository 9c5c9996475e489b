import fc from 'fast-check';
import pMap from 'p-map';
import { addJob, REBOOT, rebootsOf } from '../test/support/maintenance.js';
import { fullHistories, median, repeat, secondsSince, timed } from './measure.js';
import { shell } from './peers.js';

const PEER = 'a kubectl script';

/** For the node "$1". Its pod has the name and the arguments by which the simulated kubelet knows a reboot. */
const SCRIPT = String.raw`
node=$1
boot() { kubectl get node "$node" -o jsonpath='{.status.nodeInfo.bootID}'; }
kubectl cordon "$node"
while [ -n "$(kubectl get pods -A -o name --field-selector "spec.nodeName=$node,status.phase=Running")" ]; do sleep 1; done
kubectl drain "$node" --ignore-daemonsets
old=$(boot)
kubectl run "slipway-reboot-$node" --image busybox --restart Never --overrides "{\"spec\":{\"nodeName\":\"$node\"}}" \
  --command -- sh -c : reboot "$old"
while [ "$(boot)" = "$old" ]; do sleep 1; done
kubectl wait --for condition=Ready "node/$node"
kubectl delete pod "slipway-reboot-$node" --force
kubectl uncordon "$node"
`;

async function addNodes(stack, count, machine) {
  await stack.reset();
  const names = Array.from({ length: count }, (_, index) => `node-${String(index).padStart(4, '0')}`);
  await pMap(names, (name) => stack.addNode(name, machine), { concurrency: 50 });
  return names;
}

function waysOf(stack) {
  const script = stack.file('maintain.sh', SCRIPT);
  const checked = (way) => async (nodes, maxUnavailable) => {
    await way(nodes, maxUnavailable);
    if (rebootsOf(stack.machines).some((count) => count !== 1)) throw new Error('A node did not reboot exactly once');
  };
  return {
    Slipway: checked((nodes, maxUnavailable) => stack.run('maintainNodes', { nodes, action: REBOOT, maxUnavailable })),
    [PEER]: checked((nodes, parallel) =>
      shell(`xargs -n 1 -P ${parallel} sh -e ${script}`, stack.kubeconfigOf('admin'), nodes.join('\n')),
    ),
  };
}

/** The first node goes alone. With boots of one length, no schedule then beats giving each free place to the next idle node. */
function bestSchedule(idleAt, places, bootSeconds) {
  const ends = [];
  for (const [index, at] of idleAt.toSorted((a, b) => a - b).entries())
    ends.push(Math.max(at, ends[Math.max(0, index - places)] ?? 0) + bootSeconds);
  return ends.at(-1);
}

export async function maintenance(stack, report) {
  await stack.startWorker();
  const ways = Object.entries(waysOf(stack));
  const measure = async (times, one) => {
    const [ours, theirs] = await pMap(ways, ([, way]) => repeat(times, () => one(way)), { concurrency: 1 });
    return { ours, peers: { [PEER]: theirs } };
  };

  const each = await measure(3, async (way) => {
    const nodes = await addNodes(stack, 10);
    return (await timed(() => way(nodes, 1))) / nodes.length;
  });
  report("A node's maintenance, beyond drain, boot and proof", each.ours, Math.min(2, median(each.peers[PEER])), each);

  const [places, bootSeconds] = [20, 20];
  const lengths = fc.sample(fc.noBias(fc.integer({ min: 0, max: 100 })), { seed: 1, numRuns: 100 });
  const whole = await measure(1, async (way) => {
    const nodes = await addNodes(stack, lengths.length, { bootMs: bootSeconds * 1000 });
    const endsAt = await pMap(
      nodes,
      async (name, index) => (
        await addJob(stack, `job-${name}`, name, { seconds: lengths[index] }),
        Date.now() + lengths[index] * 1000
      ),
      { concurrency: 20 },
    );
    const start = Date.now();
    await way(nodes, places);
    return (
      secondsSince(start) /
      bestSchedule(
        endsAt.map((at) => (at - start) / 1000),
        places,
        bootSeconds,
      )
    );
  });
  report('100 nodes with jobs, over the best possible schedule', whole.ours, 1.1, { ...whole, unit: '×' });
}

export async function largestMaintenance(stack, report) {
  await stack.startWorker();
  const nodes = await addNodes(stack, 1000);
  const run = await stack.begin('maintainNodes', { nodes, action: REBOOT, maxUnavailable: 20 });
  const closed = await fullHistories(stack, run, 'maintainNodes', 1);
  report(
    'A history of 1,000 nodes, in events',
    closed.map(({ historyLength }) => historyLength),
    10_000,
    { unit: '' },
  );
  report(
    'Its size',
    closed.map(({ historySize }) => historySize / 1e6),
    10,
    { unit: 'MB' },
  );
}
