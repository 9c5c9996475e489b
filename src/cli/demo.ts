import { once } from 'node:events';
import { mkdtemp, readFile, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { Slipway } from '../client.js';
import { localSettings } from '../connection.js';
import { ControlPlane } from '../demo/control-plane.js';
import { startJob } from '../demo/job.js';
import { SimulatedKubelet } from '../demo/simulated-kubelet.js';
import { startTemporal } from '../embedded/temporal-server.js';
import { Daemon } from '../programs/daemon.js';
import { findProgram } from '../programs/find.js';
import type { DEMO_FAULTS } from './demo-faults.js';
import { playAcceptance, playCrash, playFault, playMaintenance, playRepair, type Stage } from './demo-scenarios.js';
import { badInput, EXIT } from './exit.js';
import { say } from './output.js';

const MAIN = fileURLToPath(new URL('main.js', import.meta.url));

const SCENARIOS = {
  'bring-up': playCrash,
  maintenance: playMaintenance,
  repair: playRepair,
  acceptance: playAcceptance,
};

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
    const plane = own(await ControlPlane.prepare({ dir: join(dir, 'cluster') }));
    const env = {
      PATH: process.env.PATH,
      TEMPORAL_ADDRESS: temporal.address,
      TEMPORAL_CONFIG_FILE: '/dev/null',
      SLIPWAY_ALLOWED_DIRS: dir,
    };
    const stage: Stage = {
      slipway: await Slipway.connect(localSettings(temporal)),
      cluster: { kubeconfig: plane.kubeconfig, name: 'demo' },
      startWorker() {
        const log = join(dir, `worker-${started.length}.log`);
        const worker = own(new Daemon(process.execPath, [MAIN, 'worker'], log, env));
        return worker.until(async () => (await readFile(log, 'utf8')).includes('Worker ready'));
      },
      async startCluster(nodes) {
        await plane.start();
        const kubelet = own(await SimulatedKubelet.start(plane));
        for (const node of nodes) await kubelet.addNode(node);
        return kubelet;
      },
      startJob: (name, node, seconds) => startJob(plane, name, node, seconds),
    };
    process.exitCode = await (fault ? playFault(stage, fault) : SCENARIOS[scenario](stage));
    if (keep && process.exitCode === EXIT.done) {
      say(`\nThe Temporal UI is at ${temporal.uiUrl}. To try Slipway or kubectl on this cluster:`);
      say(
        `  export TEMPORAL_ADDRESS=${temporal.address} SLIPWAY_UI_URL=${temporal.uiUrl} KUBECONFIG=${plane.kubeconfig}`,
      );
      say('Press Ctrl-C to stop the demo.');
      await interrupted;
    }
  } finally {
    for (const part of started) await part.stop();
    await rm(dir, { recursive: true, force: true });
  }
}
