import { expect, it } from 'vitest';
import { CephBlockPools, CephFilesystems, CephObjectStores } from '../../src/activities/cluster/ceph/rook.js';
import { before, writeTo } from '../support/proxy.js';
import { addDaemon, addPools, installRook, putRook, replicated, ROOK, ROOK_KINDS, specOf } from '../support/rook.js';
import { useStack } from '../support/use-stack.js';

const stack = useStack({ kinds: ROOK_KINDS });

it('skips every pool where Rook is not installed', async () => {
  await stack.namespace(ROOK);
  const { counts, summary } = await stack.run('setReplication', { level: 3 });
  expect([counts.skipped, summary]).toEqual([3, expect.stringContaining('None of the named')]);
  await installRook(stack);
});

it("raises ekco's default pools without a toolbox, and lowers only when told to", async () => {
  await addPools(stack);
  expect((await stack.run('setReplication', { level: 3 })).counts.configured).toBe(3);
  expect(await specOf(stack, CephObjectStores, 'replicated')).toMatchObject({
    dataPool: { replicated: { size: 3 } },
    metadataPool: { replicated: { size: 3 } },
  });
  stack.proxy.reset();
  expect([(await stack.run('setReplication', { level: 2 })).counts.unchanged, stack.proxy.writes()]).toEqual([3, []]);

  const { changes } = await stack.run('setReplication', {
    level: 1,
    allowLowering: true,
    blockPools: ['replicapool', 'absent'],
  });
  expect(changes.map(({ action, name }) => `${action} ${name}`)).toEqual(['configured replicapool', 'skipped absent']);
  expect((await specOf(stack, CephBlockPools, 'replicapool')).replicated).toEqual({
    size: 1,
    requireSafeReplicaSize: false,
  });
});

it("keeps erasure-coded pools, fields that it does not know, and another writer's new pool", async () => {
  const erasure = { name: 'cold', erasureCoded: { dataChunks: 2, codingChunks: 1 } };
  const tuned = (size) =>
    replicated(size, { name: 'hot', deviceClass: 'nvme', parameters: { min_size: '1', compression_mode: 'force' } });
  const spec = (...dataPools) => ({ metadataPool: replicated(2), dataPools, metadataServer: { activeCount: 1 } });
  await putRook(stack, CephFilesystems, 'fs', spec(tuned(2), erasure));
  stack.proxy.inject(
    writeTo('cephfilesystems'),
    before(() => putRook(stack, CephFilesystems, 'fs', spec(tuned(2), erasure, replicated(2)))),
    1,
  );
  await stack.run('setReplication', { level: 3, filesystems: ['fs'] });
  const { dataPools } = await specOf(stack, CephFilesystems, 'fs');
  expect([dataPools, dataPools[1].replicated]).toMatchObject([[tuned(3), erasure, replicated(3)], undefined]);
  expect(
    stack.proxy.requests.filter(writeTo('cephfilesystems')).map(({ url }) => url.includes('fieldValidation=Strict')),
  ).toEqual([true, true]);
});

it('changes nothing when one pool would fall below its min_size, or Rook is too old', async () => {
  await putRook(stack, CephBlockPools, 'a', replicated(3));
  await putRook(stack, CephBlockPools, 'b', replicated(3, { parameters: { min_size: '3' } }));
  const input = { level: 2, allowLowering: true, blockPools: ['a', 'b'] };
  expect((await stack.failureOf('setReplication', input)).reason).toBe('BelowMinSize');
  await addDaemon(stack, 'operator', undefined, {
    image: 'registry.example.com:5000/rook/ceph:v1.0.4-14.2.21',
    replicas: 0,
  });
  expect([(await stack.failureOf('setReplication', input)).message, stack.proxy.writes()]).toEqual([
    expect.stringContaining('Rook 1.0.4 is older than 1.4'),
    [],
  ]);
});
