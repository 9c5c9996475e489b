import { isCancellation } from '@temporalio/workflow';
import { toRunFailure } from '../contracts/failure-chain.js';
import { removingHostPods, withLock } from './clean-up.js';
import { defineWorkflow, type Runbook } from './define.js';
import type { Run } from './run.js';

export const UNTAINT = { activity: 'untaint', title: 'Remove taints' } as const;
const DRAIN = { activity: 'slipwayDrain', title: 'Cordon and drain' } as const;
const LIFT_CORDONS = { activity: 'slipwayLiftCordons', title: 'Lift the cordons that this run set' } as const;
const CHECK = { activity: 'slipwayCheckPurge', title: 'Check that the purge is safe' } as const;
const RECHECK = { activity: 'slipwayRecheckPurge', title: 'Take the cluster lock, and check again' } as const;
const REMOVE_OSDS = { activity: 'slipwayRemoveOsds', title: 'Empty and remove the Ceph OSDs' } as const;
const RESTORE_OSDS = { activity: 'slipwayRestoreOsds', title: 'Mark the running OSDs in again' } as const;
const SNAPSHOT = { activity: 'slipwaySnapshotEtcd', title: 'Leave an etcd snapshot on a surviving node' } as const;
const REMOVE_MEMBER = { activity: 'slipwayRemoveEtcdMember', title: 'Remove the etcd member' } as const;
const EDIT_CONFIG = { activity: 'slipwayEditKubeadmConfig', title: 'Remove the node from kubeadm-config' } as const;
const DELETE_NODE = { activity: 'slipwayDeleteNode', title: 'Delete the Node' } as const;

export const untaint = defineWorkflow('untaint', (run, options) => run.step(UNTAINT, options));
export const taint = defineWorkflow('taint', (run, options) =>
  run.step({ activity: 'taint', title: 'Change taints' }, options),
);
export const label = defineWorkflow('label', (run, options) =>
  run.step({ activity: 'label', title: 'Change labels' }, options),
);
export const cordon = defineWorkflow('cordon', (run, options) =>
  run.step({ activity: 'cordon', title: 'Cordon' }, options),
);
export const uncordon = defineWorkflow('uncordon', (run, options) =>
  run.step({ activity: 'uncordon', title: 'Uncordon' }, options),
);

/** Undoes work that was cancelled, or that failed for `reason`. */
async function onCancel<T>(run: Run, work: () => Promise<T>, undo: () => Promise<void>, reason?: string): Promise<T> {
  try {
    return await work();
  } catch (error) {
    if ((isCancellation(error) || toRunFailure(error).reason === reason) && run.owesCleanUp) await undo();
    throw error;
  }
}

/** A failure leaves the cordon, as kubectl does: pods must not return to a node that someone wants empty. */
function uncordoningOnCancel<T>(run: Run, work: () => Promise<T>): Promise<T> {
  return onCancel(run, work, () => run.cleanUp(LIFT_CORDONS, {}));
}

export const drain = defineWorkflow('drain', (run, options) =>
  withLock(run, () => uncordoningOnCancel(run, () => run.step(DRAIN, options))),
);

export const clear: Runbook<'clearNode'> = (run, options) =>
  withLock(run, () => run.step({ activity: 'slipwayClearNode', title: 'Force-delete the stuck pods' }, options));

export const clearNode = defineWorkflow('clearNode', clear);

export const purge: Runbook<'purgeNode'> = async (run, options) => {
  run.plan(CHECK);
  const { identity, etcd, hasWork, isAlive, hasConfigEntry, hasStorage, summary } = await run.step(CHECK, options);
  if (!hasWork) return { summary };
  const drainFirst = isAlive && options.drain;
  const isKubeadm = etcd.kind === 'kubeadm';
  run.plan(
    ...(hasStorage ? [REMOVE_OSDS] : []),
    ...(drainFirst ? [RECHECK, DRAIN] : []),
    ...(isKubeadm ? [SNAPSHOT] : []),
    REMOVE_MEMBER,
    ...(hasConfigEntry ? [EDIT_CONFIG] : []),
    DELETE_NODE,
  );

  const known = { ...options, identity };
  return withLock(run, async () => {
    // Before a drain, which would stop the OSDs that Ceph copies from.
    if (hasStorage) {
      await onCancel(
        run,
        () => run.step(REMOVE_OSDS, { ...known, timeout: options.osdTimeout }),
        () => run.cleanUp(RESTORE_OSDS, known),
        'NodeAlive',
      );
    }
    // Up to here a cancel can lift the cordon.
    const saved = await uncordoningOnCancel(run, async () => {
      if (drainFirst) {
        await run.step(RECHECK, known);
        await run.step(DRAIN, { ...drainFirst, nodes: [options.node], keepMarks: true });
      }
      return isKubeadm ? run.step(SNAPSHOT, known, removingHostPods(run, options)) : undefined;
    });
    if (etcd.kind === 'none') run.skip(REMOVE_MEMBER, etcd.why);
    else await run.step(REMOVE_MEMBER, known);
    if (hasConfigEntry) await run.step(EDIT_CONFIG, known);
    return {
      ...(await run.step(DELETE_NODE, known)),
      osds: hasStorage ? identity.osds.map(({ id }) => id) : undefined,
      etcdMember: identity.memberId,
      snapshot: saved?.snapshot,
    };
  });
};

export const purgeNode = defineWorkflow('purgeNode', purge);
