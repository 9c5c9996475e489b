import { expect, it } from 'vitest';
import { CephBlockPools, CephClusters } from '../../src/activities/cluster/ceph/rook.js';
import { asOwnWorkflow } from '../support/own-worker.js';
import { addDaemon, addPools, installRook, putRook, replicated, ROOK, specOf } from '../support/rook.js';
import { useStack } from '../support/use-stack.js';

const stack = useStack();

it('checks whether a certificate check is due, stamps one, and resets it', () =>
  asOwnWorkflow(stack, 'maintainCluster', async (call) => {
    const isDue = async (input) => (await call('checkRotateCertsDue', input)).due;
    expect(await isDue()).toBe(true);
    await call('stampCertRotation');
    expect([await isDue(), await isDue({ reset: true }), await isDue({ interval: '1ms' })]).toEqual([
      false,
      true,
      true,
    ]);
  }));

it('calls the storage activities that need no toolbox, and none leaves the cluster locked', async () => {
  await installRook(stack);
  await putRook(stack, CephClusters, ROOK, { mon: { count: 1 } });
  await addPools(stack);
  // As Rook's own example declares the manager's pool.
  await putRook(stack, CephBlockPools, 'builtin-mgr', replicated(1, { name: '.mgr' }));
  await addDaemon(stack, 'operator', undefined, { image: 'rook/ceph:v1.14.2', replicas: 0 });

  await asOwnWorkflow(stack, 'reconcileStorage', async (call) => {
    const osdHosts = 3;
    const steps = {
      reconcileMonCount: { osdHosts },
      reconcileMgrCount: { osdHosts },
      setReplication: { level: osdHosts },
      setManagerPoolReplication: { level: osdHosts },
    };
    for (const [name, input] of Object.entries(steps)) {
      await call(name, input);
      expect(await stack.lock(), name).toBeUndefined();
    }
    await call('reconcileMonCount', { osdHosts: 1 });
  });
  expect(await specOf(stack, CephClusters, ROOK)).toMatchObject({ mon: { count: 3 }, mgr: { count: 2 } });
  for (const pool of ['replicapool', 'builtin-mgr'])
    expect((await specOf(stack, CephBlockPools, pool)).replicated.size, pool).toBe(3);
});
