import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, beforeEach, expect, it } from 'vitest';
import { outcomesOf } from '../../support/maintenance.js';
import { baseArchive, pluginArchive } from '../../support/real-node/images.js';
import { BRIDGE, RealNode } from '../../support/real-node/real-node.js';
import { repairRecordOf, reportCondition, untilUnhealthy } from '../../support/repair.js';
import { GPU_LABEL } from '../../support/stack.js';
import { useStack } from '../../support/use-stack.js';

const stack = useStack({ simulated: false, host: BRIDGE });
const [a, b] = [new RealNode(), new RealNode()];
const systemdLog = () => join(stack.dir, 'systemd.log');
const calls = () => readFileSync(systemdLog(), 'utf8').split('\n').filter(Boolean);
const begin = (input) => stack.begin('repairGpu', { faultFor: '1s', ...input });

function raiseXid(node, xid) {
  node.raiseXid(xid);
  return untilUnhealthy(stack, node.name);
}

beforeAll(async () => {
  const options = {
    archives: [baseArchive(stack.dir), pluginArchive(stack.dir)],
    labels: GPU_LABEL,
    machine: { gpus: 2 },
  };
  await Promise.all([a.start(stack, 'a', options), b.start(stack, 'b', options)]);
});
beforeEach(async () => {
  writeFileSync(systemdLog(), '');
  await stack.run('deployDevicePlugin', { minNodes: 2, gpusPerNode: 2 });
});
afterAll(() => Promise.all([a.stop(), b.stop()]));

it('touches nothing in a storm, and then clears a harmless Xid with no reboot and Xid 79 with one', async () => {
  await Promise.all([raiseXid(a, 69), raiseXid(b, 79)]);
  stack.proxy.reset();
  expect((await stack.failureOf('repairGpu', { faultFor: '1s', maxFaulty: 1 })).type).toBe('Unsafe');
  expect(stack.proxy.writes()).toEqual([expect.stringMatching(/^POST .*configmaps/)]);

  const run = await begin({ maxUnavailable: 2 });
  const [{ nodes }] = await Promise.all([run.result(), b.followReboot()]);
  expect([outcomesOf(nodes), calls()]).toEqual([['a repaired', 'b repaired'], ['b reboot']]);
  for (const name of 'ab') expect([await stack.gpusOf(name), await stack.isCordoned(name)]).toEqual(['2', false]);
  expect(stack.proxy.writes().filter((write) => /^DELETE .*slipway-verify-/.test(write))).toHaveLength(2);

  await reportCondition(stack, 'b', { type: 'GPUMissing', status: 'True' }, new Date(Date.now() - 600_000));
  expect([(await (await begin()).result()).nodes, calls()]).toEqual([[], ['b reboot']]);
});

it('hands over a GPU that fails again, after two tries', async () => {
  // The test above has left an attempt on the node.
  const earlier = (await repairRecordOf(stack, 'a'))?.attempts.length ?? 0;
  a.setMachine({ gpus: 2, badGpu: 1 });
  writeFileSync(join(a.dir, 'machine.json'), JSON.stringify({ gpus: 2, badGpu: 1 }));
  await raiseXid(a, 69);
  const run = await begin({ maxAttempts: earlier + 2 });
  const [{ nodes, attention }] = await Promise.all([run.result(), a.followReboot()]);
  expect([outcomesOf(nodes), calls(), await stack.isCordoned('a')]).toEqual([['a handedOver'], ['a reboot'], true]);
  expect(attention).toEqual([expect.stringContaining('1 of 2 GPUs')]);
  expect((await repairRecordOf(stack, 'a')).attempts.slice(earlier).map(({ action }) => action)).toEqual([
    'restartPlugin',
    'reboot',
  ]);
});
