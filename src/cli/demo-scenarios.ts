import { setTimeout as sleep } from 'node:timers/promises';
import type { Run, Slipway } from '../client.js';
import type { SimulatedKubelet, SimulatedNode } from '../demo/simulated-kubelet.js';
import type { Daemon } from '../programs/daemon.js';
import { DEMO_FAULTS } from './demo-faults.js';
import { EXIT } from './exit.js';
import { announce, createView, follow } from './follow.js';
import { paint, say } from './output.js';

const ROLE = 'node-role.kubernetes.io/control-plane';
const GPU_LABEL = { 'nvidia.com/gpu.present': 'true' };
/** Long enough to read what the step waits for. */
const READING_MS = 1500;
const JOB_SECONDS = 20;
/** Enough for each to have peers in a test of speed. */
const PRACTICE_NODES = 6;

export const FLEET_NAMES = ['east', 'north', 'west'] as const;

export interface DemoCluster {
  cluster: { kubeconfig: string; name: string };
  startCluster: (nodes: SimulatedNode[]) => Promise<SimulatedKubelet>;
  startJob: (name: string, node: string, seconds: number) => Promise<void>;
}

/** It has the demo's first cluster. */
export interface Stage extends DemoCluster {
  slipway: Slipway;
  startWorker: () => Promise<Daemon>;
  prepareCluster: (name: string) => Promise<DemoCluster>;
}

const gpuNodes = (count: number) =>
  Array.from({ length: count }, (_, index): SimulatedNode => ({
    name: `gpu-${index + 1}`,
    labels: GPU_LABEL,
    machine: { gpus: 8, bootMs: 4000 },
  }));

function onlyNode({ machine, taints = [] }: Pick<SimulatedNode, 'machine' | 'taints'>): SimulatedNode {
  const own = [{ key: ROLE, effect: 'NoSchedule' }, ...taints];
  return { name: 'simulated-gpu-1', labels: { [ROLE]: '', ...GPU_LABEL }, taints: own, machine };
}

async function untilPulling(run: Run): Promise<boolean> {
  for await (const { steps } of run.progress()) {
    if (steps.some(({ findings }) => findings?.some(({ evidence }) => evidence.startsWith('Pulling')))) return true;
  }
  return false;
}

/** Follows a run while `script` plays, and stops if the script fails. */
async function followWith(run: Run, script: (note: (line: string) => void) => Promise<void>): Promise<number> {
  const view = createView();
  announce(run, 'Started');
  const played = script((line) => view.note(paint('cyan', `» ${line}`)));
  const followed = follow(run, { view, servesItself: true });
  return Promise.race([followed, played.then(() => followed)]).finally(() => view.close());
}

export async function playCrash({ slipway, cluster, startWorker, startCluster }: Stage): Promise<number> {
  const machine = { gpus: 4, isPulling: true };
  const firstWorker = await startWorker();
  const run = await slipway.start('bringUp', { cluster });
  return followWith(run, async (note) => {
    note('The cluster is still starting, as it often is when an installer returns');
    await startCluster([onlyNode({ machine })]);
    if (!(await untilPulling(run))) return;
    await sleep(READING_MS);
    await firstWorker.stop();
    note('Killed the Temporal worker with SIGKILL, in the middle of a step');
    machine.isPulling = false;
    await startWorker();
    note('Started a new Temporal worker. It takes over after five seconds without a heartbeat from the old one');
  });
}

export async function playFault(
  { slipway, cluster, startWorker, startCluster }: Stage,
  fault: keyof typeof DEMO_FAULTS,
) {
  await startWorker();
  const run = await slipway.start('bringUp', { cluster, devicePlugin: { failOnInitError: true } });
  const code = await followWith(run, async (note) => {
    note(`The node has the fault "${fault}", so this run should fail and say why`);
    await startCluster([onlyNode(DEMO_FAULTS[fault])]);
  });
  if (code !== EXIT.failed) return code || EXIT.failed;
  return followWith(await slipway.start('diagnoseGpu', { cluster }), () => Promise.resolve());
}

async function bringUpThree({ slipway, cluster, startWorker, startCluster }: Stage) {
  const nodes = gpuNodes(3);
  say('Bringing up three GPU nodes…');
  const [worker, kubelet] = await Promise.all([startWorker(), startCluster(nodes)]);
  await (await slipway.start('bringUp', { cluster, devicePlugin: { minNodes: nodes.length } })).result();
  const boots = () => nodes.map(({ name, machine }) => `${name} ${machine.reboots ?? 0}`).join(', ');
  return { worker, kubelet, tellBoots: () => say(`Reboots of each machine: ${boots()}`) };
}

export async function playRepair(stage: Stage): Promise<number> {
  const { slipway, cluster } = stage;
  const { kubelet, tellBoots } = await bringUpThree(stage);
  kubelet.raiseXid('gpu-1', 69);
  kubelet.raiseXid('gpu-2', 79);
  await sleep(READING_MS);
  const run = await slipway.start('repairGpu', { cluster, faultFor: '3s', maxUnavailable: 2 });
  const code = await followWith(run, (note) => {
    note('A program has failed on a GPU of gpu-1 (Xid 69). A GPU of gpu-2 has fallen off the bus (Xid 79)');
    return Promise.resolve();
  });
  tellBoots();
  return code;
}

export async function playMaintenance(stage: Stage): Promise<number> {
  const { slipway, cluster, startWorker, startJob } = stage;
  const { worker: firstWorker, tellBoots } = await bringUpThree(stage);
  await startJob('training', 'gpu-1', JOB_SECONDS);

  const input = { cluster, nodeSelector: GPU_LABEL, action: { reboot: {} }, maxUnavailable: 2 };
  const run = await slipway.start('maintainNodes', input);
  const code = await followWith(run, async (note) => {
    note('The idle nodes reboot first. gpu-1 is cordoned, and its job runs until it finishes');
    for await (const { steps } of run.progress()) if (steps.some(({ id }) => id === 'reboot')) break;
    await sleep(READING_MS);
    await firstWorker.stop();
    note('Killed the Temporal worker with SIGKILL, in the middle of a reboot');
    await startWorker();
    note('Started a new Temporal worker. No node will reboot twice');
  });
  tellBoots();
  return code;
}

export async function playAcceptance({ slipway, cluster, startWorker, startCluster }: Stage): Promise<number> {
  const taints = [{ key: 'example.com/starting', effect: 'NoSchedule' }];
  const nodes = Array.from({ length: 16 }, (_, index): SimulatedNode => {
    const share = (step: number) => 0.97 + ((index * step) % 7) / 100;
    const speed = {
      matmul: share(3),
      'host-copy': index === 10 ? 0.5 : share(2),
      'nic-all-reduce': index === 4 ? 0.8 : share(5),
    };
    const labels = { ...GPU_LABEL, 'nvidia.com/gpu.product': 'NVIDIA-H100-80GB-HBM3' };
    return { name: `gpu-${index + 1}`, labels, taints, machine: { gpus: 8, speed } };
  });
  say('Bringing up 16 GPU nodes…');
  await Promise.all([startWorker(), startCluster(nodes)]);
  const keys = taints.map(({ key }) => key);
  await (await slipway.start('deployDevicePlugin', { cluster, minNodes: nodes.length, tolerations: keys })).result();
  const code = await followWith(await slipway.start('acceptNodes', { cluster, taints: keys }), (note) => {
    note('A NIC of gpu-5 is 20% slow, and a GPU of gpu-11 has half its PCIe lanes. This run should fail and name both');
    return Promise.resolve();
  });
  return code === EXIT.failed ? EXIT.done : code || EXIT.failed;
}

export async function playFleet(stage: Stage): Promise<number> {
  say(`Starting ${FLEET_NAMES.length} clusters with ${PRACTICE_NODES} GPU nodes each…`);
  const members = [stage, ...(await Promise.all(FLEET_NAMES.slice(1).map(stage.prepareCluster)))];
  await Promise.all([
    stage.startWorker(),
    ...members.map(({ startCluster }) => startCluster(gpuNodes(PRACTICE_NODES))),
  ]);
  const clusters = members.map(({ cluster }) => cluster);
  const input = { devicePlugin: { minNodes: PRACTICE_NODES } };
  return followWith(await stage.slipway.start('rollOut', { workflow: 'bringUp', clusters, input }), (note) => {
    note('One cluster goes first, as the canary');
    return Promise.resolve();
  });
}

/** For a cluster that has only its control-plane node. */
export async function addPracticeNodes({ slipway, cluster }: Stage, kubelet: SimulatedKubelet): Promise<void> {
  for (const node of gpuNodes(PRACTICE_NODES)) await kubelet.addNode(node);
  await (await slipway.start('deployDevicePlugin', { cluster, minNodes: PRACTICE_NODES + 1 })).result();
}
