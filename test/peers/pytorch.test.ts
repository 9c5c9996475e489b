// The built-in test itself, with PyTorch on the CPU and Gloo, over links that tc limits.
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, describe, expect, it } from 'vitest';
import { parseResults } from '../../src/activities/acceptance/results.js';
import { launch, ROOT } from '../support/processes.js';
import { baseArchive, buildArchive, pluginArchive } from '../support/real-node/images.js';
import { BRIDGE, RealNode } from '../support/real-node/real-node.js';
import { failureOf, GPU_LABEL } from '../support/stack.js';
import { useStack } from '../support/use-stack.js';

const PREFIX = join(process.env.SLIPWAY_TEST_PEERS ?? '', 'pytorch');
const IMAGE = 'slipway.test/pytorch:1';
const ON_CPU = { SLIPWAY_DEVICE: 'cpu', SLIPWAY_MEGABYTES: '4', OMP_NUM_THREADS: '1' };
const isFound = existsSync(join(PREFIX, 'bin/python'));
if (!isFound) console.warn('Not run: pytorch, since SLIPWAY_TEST_PEERS has no program pytorch/bin/python');

describe.runIf(isFound)('with PyTorch', () => {
  const stack = useStack({ simulated: false, host: BRIDGE });
  const nodes = [...'abcd'].map((name) => [name, new RealNode()]);
  afterAll(() => Promise.all(nodes.map(([, node]) => node.stop())));
  const runScript = (env) =>
    launch(join(PREFIX, 'bin/python'), [`${ROOT}src/activities/acceptance/speed-test.py`], {
      env: { NNODES: '1', ...env },
    }).done;

  it('prints the figures of a node alone, and never falls back to the CPU', async () => {
    const { figures } = parseResults((await runScript(ON_CPU)).stdout);
    expect(Object.keys(figures)).toEqual(['matmul', 'memory', 'host-copy']);
    expect(await runScript({})).toMatchObject({ code: 1, stderr: expect.stringContaining('finds no GPU') });
  });

  it('names the link that is 20% slower, and no other', async () => {
    const torch = buildArchive(stack.dir, { [IMAGE]: { Env: [`PATH=${PREFIX}/bin:/bin`] } });
    const archives = [baseArchive(stack.dir), pluginArchive(stack.dir), torch];
    await Promise.all(
      nodes.map(([name, node]) => node.start(stack, name, { archives, labels: GPU_LABEL, machine: { gpus: 1 } })),
    );
    await stack.run('deployDevicePlugin', { minNodes: 4 });
    for (const [name, node] of nodes) {
      const others = nodes.flatMap(([, other]) => (other === node ? [] : other.address));
      const commands = [
        ...others.map((address) => `ip route add 10.201.${address.split('.').at(-1)}.0/24 via ${address}`),
        `tc qdisc add dev eth0 root tbf rate ${name === 'c' ? 80 : 100}mbit burst 32kb latency 100ms`,
      ];
      for (const command of commands) expect((await node.launchInNetwork(command.split(' ')).done).stderr).toBe('');
    }

    // Two shared cores give no steady figures of compute. PyTorch and the C library come from the machine.
    const env = { ...ON_CPU, SLIPWAY_TESTS: 'nic-all-reduce', GLOO_SOCKET_IFNAME: 'eth0' };
    const mounts = [PREFIX, '/lib', '/lib64', '/usr/lib'].map((path, index) => ({ name: `host-${index}`, path }));
    const pod = {
      volumes: mounts.map(({ name, path }) => ({ name, hostPath: { path } })),
      containers: [
        {
          env: Object.entries(env).map(([name, value]) => ({ name, value })),
          volumeMounts: mounts.map(({ name, path }) => ({ name, mountPath: path, readOnly: true })),
        },
      ],
    };
    const run = await stack.begin('acceptNodes', { test: { image: IMAGE, timeout: '60s', pod } });
    const { message } = await failureOf(run);
    const { acceptance } = await run.status();
    expect(
      acceptance?.nodes.map(({ name, verdict }) => `${name} ${verdict}`),
      message,
    ).toEqual(['c slow', 'a passed', 'b passed', 'd passed']);
  });
});
