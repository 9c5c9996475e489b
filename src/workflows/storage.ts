import { choosePools } from '../contracts/storage.js';
import { plural } from '../contracts/text.js';
import { releasingLock } from './engine/clean-up.js';
import { defineWorkflow, type Runbook } from './engine/define.js';
import { IndependentParts } from './engine/independent.js';

const USE_NODES = { activity: 'useNodesForStorage', title: 'Use the nodes for storage' } as const;
const POOLS = { activity: 'setReplication', title: "Set the pools' replication" } as const;
const MANAGER_POOL = { activity: 'setManagerPoolReplication', title: "Set the manager pool's replication" } as const;
const MONITORS = { activity: 'reconcileMonCount', title: 'Raise the number of monitors' } as const;
const MANAGERS = { activity: 'reconcileMgrCount', title: 'Raise the number of managers' } as const;
const PRIORITY = { activity: 'prioritizeRook', title: "Set the daemons' priority class" } as const;

export const reconcile: Runbook<'reconcileStorage'> = (run, options) =>
  releasingLock(run, async () => {
    const { rook, timeout, nodes, nodeSelector, replaceUseAllNodes, allowLowering, priorityClass } = options;
    const { blockPools, filesystems, objectStores } = choosePools(options);
    run.plan(USE_NODES, POOLS, MANAGER_POOL, MONITORS, MANAGERS, PRIORITY);
    const { osdHosts, liveHosts, places } = await run.step(USE_NODES, {
      rook,
      timeout,
      nodes,
      nodeSelector,
      replaceUseAllNodes,
    });
    const level = Math.min(options.maxReplication, Math.max(options.minReplication, osdHosts));

    // The first release's step returns no places.
    const growth = (places as typeof places | undefined) && { places, floor: options.minReplication };
    const sizes = { rook, timeout, level, allowLowering, growth };
    // A step of an earlier release does not say which hosts are live.
    const counts = { rook, timeout, osdHosts: (liveHosts as number | undefined) ?? osdHosts };
    const parts = new IndependentParts();
    await parts.attempt(() => run.step(POOLS, { ...sizes, blockPools, filesystems, objectStores }));
    await parts.attempt(() => run.step(MANAGER_POOL, sizes));
    await parts.attempt(() => run.step(MONITORS, counts));
    await parts.attempt(() => run.step(MANAGERS, counts));
    await parts.attempt(() =>
      run.step(PRIORITY, { rook, timeout: options.restartTimeout, priorityClass, filesystems }),
    );
    parts.conclude();
    return { osdHosts, level, summary: `${plural(osdHosts, 'host')} with OSDs, so the replication level is ${level}` };
  });

export const reconcileStorage = defineWorkflow('reconcileStorage', reconcile);

export const setReplication = defineWorkflow('setReplication', (run, options) =>
  releasingLock(run, () => run.step(POOLS, options)),
);

export const waitForCephFilesystem = defineWorkflow('waitForCephFilesystem', (run, options) =>
  run.step({ activity: 'waitForCephFilesystem', title: 'Wait for the Ceph filesystem' }, options),
);
