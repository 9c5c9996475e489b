import { basename } from 'node:path';
import { defineConfig } from 'vitest/config';
import { BaseSequencer } from 'vitest/node';

/** The longest first. With no timings cached, Vitest goes by a file's size, and the slowest files would start last. */
const SLOWEST = [
  ...['sweep-kubeadm', 'kubeadm', 'sweep-ceph', 'chart', 'ceph', 'purge', 'host-commands'],
  ...['package', 'sweep', 'interference', 'gpu-upgrade', 'upgrade', 'outages', 'upgrade-maintenance', 'quiet'],
  ...['stopping', 'disrupt-once', 'safe-defaults', 'one-cluster'],
  ...[
    'crashes',
    'tutorial',
    'embedded',
    'neighbours',
    'diagnosis',
    'drain-overlap',
    'maintain-nodes',
    'stack',
    'roll-out',
    'bring-up',
  ],
];

class SlowFirst extends BaseSequencer {
  async sort(files) {
    const rank = ({ moduleId }) => [...SLOWEST, basename(moduleId, '.test.ts')].indexOf(basename(moduleId, '.test.ts'));
    return (await super.sort(files)).toSorted((a, b) => rank(a) - rank(b));
  }
}

/** Vitest passes when a name filter matches no test. */
const someTestRan = {
  onTestRunEnd(modules) {
    const tests = modules.flatMap((module) => [...module.children.allTests()]);
    if (tests.some((test) => test.result().state !== 'skipped')) return;
    console.error('No test ran');
    process.exitCode = 1;
  },
};

const project = (name, include, exclude, testTimeout) => ({
  test: {
    name,
    // A test worker keeps its modules and its control plane from file to file. Real nodes need neither.
    isolate: name === 'nodes' || name === 'peers',
    unstubEnvs: true,
    include: [include],
    exclude,
    testTimeout,
    hookTimeout: 600_000,
    setupFiles: ['test/support/setup.ts'],
    expect: { poll: { timeout: 30_000 } },
  },
});

export default defineConfig({
  test: {
    globalSetup: 'test/support/global-setup.ts',
    reporters: ['default', someTestRan],
    // Tests spend much of their time waiting.
    maxWorkers: 4,
    sequence: { sequencer: SlowFirst },
    projects: [
      project('default', 'test/**/*.test.ts', ['test/system/**', 'test/peers/**'], 120_000),
      project('system', 'test/system/*.test.ts', [], 400_000),
      project('nodes', 'test/system/nodes/*.test.ts', [], 600_000),
      project('peers', 'test/peers/*.test.ts', [], 600_000),
    ],
  },
});
