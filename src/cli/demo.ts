import { once } from 'node:events';
import { mkdtemp, readFile, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { Slipway } from '../client.js';
import { toYaml } from '../common/yaml.js';
import { localSettings } from '../connection.js';
import { ControlPlane } from '../demo/control-plane.js';
import { startJob } from '../demo/job.js';
import { Practice } from '../demo/practice.js';
import { SimulatedKubelet } from '../demo/simulated-kubelet.js';
import { startTemporal } from '../embedded/temporal-server.js';
import { Daemon } from '../programs/daemon.js';
import { findProgram } from '../programs/find.js';
import type { DEMO_FAULTS } from './demo-faults.js';
import {
  addPracticeNodes,
  type DemoCluster,
  FLEET_NAMES,
  playAcceptance,
  playCrash,
  playFault,
  playFleet,
  playMaintenance,
  playRepair,
  type Stage,
} from './demo-scenarios.js';
import { badInput, EXIT } from './exit.js';
import { say } from './output.js';

const MAIN = fileURLToPath(new URL('main.js', import.meta.url));

const SCENARIOS = {
  'bring-up': playCrash,
  maintenance: playMaintenance,
  repair: playRepair,
  acceptance: playAcceptance,
  fleet: playFleet,
};

/** Far quicker than in production, so that a user sees a repair soon. */
const SCHEDULES = { repair: { every: '15s', input: { gpuRepair: { faultFor: '3s' } } } };

interface DemoFlags {
  keep?: boolean;
  fault?: keyof typeof DEMO_FAULTS;
  scenario?: keyof typeof SCENARIOS;
}

export async function demo({ keep, fault, scenario = 'bring-up' }: DemoFlags): Promise<void> {
  if (fault && scenario !== 'bring-up') throw badInput('--fault works only with the scenario bring-up');
  for (const program of ['temporal', 'etcd', 'kubeadm', 'kube-apiserver'] as const) await findProgram(program);
  say('Temporal and the Kubernetes control plane are real. The kubelets and their GPUs are simulated.\n');

  const dir = await mkdtemp(join(tmpdir(), 'slipway-demo-'));
  const started: { stop: () => Promise<void> }[] = [];
  const own = <T extends (typeof started)[number]>(part: T) => {
    started.unshift(part);
    return part;
  };
  const interrupted = Promise.race(['SIGINT', 'SIGTERM'].map((signal) => once(process, signal)));
  try {
    const temporal = await startTemporal({ dir });
    own(temporal.daemon);
    const running = new Map<string, { plane: ControlPlane; kubelet: SimulatedKubelet }>();
    async function prepareCluster(name: string): Promise<DemoCluster> {
      const plane = own(await ControlPlane.prepare({ dir: join(dir, name) }));
      return {
        cluster: { kubeconfig: plane.kubeconfig, name },
        async startCluster(nodes) {
          await plane.start();
          const kubelet = own(await SimulatedKubelet.start(plane));
          running.set(name, { plane, kubelet });
          for (const node of nodes) await kubelet.addNode(node);
          return kubelet;
        },
        startJob: (job, node, seconds) => startJob(plane, job, node, seconds),
      };
    }
    const env = {
      PATH: process.env.PATH,
      TEMPORAL_ADDRESS: temporal.address,
      TEMPORAL_CONFIG_FILE: '/dev/null',
      SLIPWAY_ALLOWED_DIRS: dir,
    };
    const stage: Stage = {
      ...(await prepareCluster(scenario === 'fleet' ? FLEET_NAMES[0] : 'demo')),
      slipway: await Slipway.connect(localSettings(temporal)),
      prepareCluster,
      startWorker() {
        const log = join(dir, `worker-${started.length}.log`);
        const worker = own(new Daemon(process.execPath, [MAIN, 'worker'], log, env));
        return worker.until(async () => (await readFile(log, 'utf8')).includes('Worker ready'));
      },
    };
    process.exitCode = await (fault ? playFault(stage, fault) : SCENARIOS[scenario](stage));
    if (!keep || process.exitCode !== EXIT.done) return;

    for (const [name, { plane, kubelet }] of running) {
      if (!fault && !kubelet.machineOf('gpu-1')) await addPracticeNodes(stage, kubelet);
      own(new Practice(plane, kubelet, (line) => say(`${name}: ${line}`)));
    }
    const clusters = [...running].map(([name, { plane }]) => ({ name, kubeconfig: plane.kubeconfig }));
    const fleet = join(dir, 'fleet.yaml');
    await writeFile(
      fleet,
      toYaml({
        name: 'demo',
        clusters: clusters.toSorted((a, b) => a.name.localeCompare(b.name)),
        schedules: SCHEDULES,
      }),
    );
    const isFleet = clusters.length > 1;
    const where = isFleet ? `SLIPWAY_FLEET=${fleet}` : `KUBECONFIG=${stage.cluster.kubeconfig}`;
    const label = `  slipway label ${isFleet ? `--cluster ${stage.cluster.name} ` : ''}`;
    say(
      [
        `\nThe Temporal UI is at ${temporal.uiUrl}. To try Slipway, run this in another terminal:`,
        `  export TEMPORAL_ADDRESS=${temporal.address} SLIPWAY_UI_URL=${temporal.uiUrl} ${where}`,
        'A label starts a job of 60 seconds, breaks a GPU with an Xid, or slows a NIC to 80%:',
        ...['gpu-1 demo/job=60', 'gpu-2 demo/xid=79', 'gpu-3 demo/nic=80'].map((move) => label + move),
        `The fleet file is ${fleet}`,
        'Press Ctrl-C to stop the demo.',
      ].join('\n'),
    );
    await interrupted;
  } finally {
    for (const part of started) await part.stop();
    await rm(dir, { recursive: true, force: true });
  }
}
