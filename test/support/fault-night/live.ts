// Faults on simulated nodes under a real repair schedule, while a test or the bench disturbs the runs.
import { setTimeout as sleep } from 'node:timers/promises';
import pMap from 'p-map';
import { groupBy } from '../../../src/contracts/text.js';
import { nameOf, Nodes } from '../../../src/kube/objects.js';
import { addJob, finishJob } from '../maintenance.js';
import { until } from '../processes.js';
import { isWrite } from '../proxy.js';
import { GPU_LABEL } from '../stack.js';

const XIDS = { reboot: 79, person: 54 };

/** Watches every request of Slipway's for harm. */
function watchForHarm(stack, machines, running) {
  const harm = { reopened: [], evicted: [] };
  stack.proxy.inject((seen) => {
    const { url, body } = seen;
    if (!isWrite(seen)) return false;
    const name = /\/nodes\/([^?]+)/.exec(url)?.[1];
    const { badGpu, isFaulty } = machines.get(name) ?? {};
    if (body.includes('"unschedulable":null') && (badGpu !== undefined || isFaulty)) harm.reopened.push(name);
    for (const node of running)
      if (url.includes(`/pods/job-${node}/`) || (body.includes(`"nodeName":"${node}"`) && body.includes('reboot')))
        harm.evicted.push(node);
    return false;
  });
  return harm;
}

async function steerRepairs(stack, move) {
  const repairs = (await stack.slipway.list({ open: true, limit: 100 })).filter(
    ({ workflow }) => workflow === 'repairGpu',
  );
  // A run may end at any moment.
  const each = (act) => Promise.allSettled(repairs.map(({ id }) => act(stack.client.workflow.getHandle(id))));
  if (move === 'cancel') return each((run) => run.cancel());
  await each((run) => run.signal('pause'));
  await sleep(2000);
  await each((run) => run.signal('resume'));
}

/**
 * Each fault is `{ atMs, action, isCurable, jobMs }`, and each move `{ atMs, move }`: a pause, a cancel or a kill.
 * It ends when every faulty node is back, or a person has heard of it.
 */
export async function playNight(stack, hook, { nodes, faults, moves, settings }) {
  const machines = new Map(Array.from({ length: nodes }, (_, index) => [`gpu-${index}`, { gpus: 8 }]));
  await pMap(machines, ([name, machine]) => stack.kubelet.addNode({ name, labels: GPU_LABEL, machine }), {
    concurrency: 16,
  });
  await stack.run('deployDevicePlugin', { minNodes: nodes, timeout: '10m' });
  const faulty = faults.map((fault, index) => ({ ...fault, name: `gpu-${index}` }));
  const running = new Set(faulty.flatMap(({ name, jobMs }) => (jobMs ? name : [])));
  for (const name of running) await addJob(stack, `job-${name}`, name);

  const harm = watchForHarm(stack, machines, running);
  const cluster = { name: 'night', kubeconfig: stack.kubeconfigOf('maintainCluster') };
  const { id } = await stack.slipway.schedule(
    { cluster, gpuRepair: { faultFor: '500ms', ...settings } },
    { every: '3s' },
  );

  async function strike({ name, atMs, action, isCurable, jobMs = 0 }) {
    await sleep(atMs);
    Object.assign(machines.get(name), isCurable ? { isFaulty: true, afterBoot: { isFaulty: false } } : { badGpu: 1 });
    stack.kubelet.raiseXid(name, XIDS[action]);
    await sleep(jobMs);
    if (running.delete(name)) await finishJob(stack, `job-${name}`);
  }
  async function disturb({ atMs, move }) {
    await sleep(atMs);
    if (move !== 'kill') return steerRepairs(stack, move);
    await stack.worker.kill();
    stack.worker = await stack.startWorker({ SLIPWAY_NOTIFY_URL: hook.url });
  }
  const needs = () => hook.accepted().filter(({ node }) => node);
  async function unsettled() {
    const closed = new Set(
      (await stack.kube.list({ kind: Nodes, fieldSelector: 'spec.unschedulable=true' })).map(nameOf),
    );
    const isSettled = ({ name, isCurable }) =>
      closed.has(name) ? needs().some(({ node }) => node === name) : isCurable && !machines.get(name).isFaulty;
    return faulty.flatMap((fault) => (isSettled(fault) ? [] : fault.name));
  }
  try {
    await Promise.all([...faulty.map(strike), ...moves.map(disturb)]);
    let left;
    await until(
      async () => (left = await unsettled()).length === 0,
      () => `the end of the faults on ${left}`,
      330_000,
      500,
    );
  } finally {
    await stack.client.schedule.getHandle(id).delete();
    for (const run of await stack.slipway.list({ open: true, limit: 100 })) await stack.terminate(run).catch(() => {});
  }

  // A kill between a post and its record repeats the message under the same id, as the manual says.
  const byNeed = groupBy(needs(), ({ node, reason }) => `${node} ${reason}`);
  const repeated = [...byNeed].flatMap(([need, posts]) => (new Set(posts.map(({ id }) => id)).size > 1 ? need : []));
  return { ...harm, repeated, needs: byNeed.size, messages: hook.accepted().length };
}
