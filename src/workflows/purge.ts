import { patched } from '@temporalio/workflow';
import { onCancel, releasingLock, removingHostPods } from './engine/clean-up.js';
import { defineWorkflow, type Runbook } from './engine/define.js';
import type { OptionsOf, ResultOf, Run } from './engine/run.js';
import { DRAIN, liftCordons, releasingClaims, uncordoningOnCancel } from './nodes.js';

const CHECK = { activity: 'slipwayCheckPurge', title: 'Check that the purge is safe' } as const;
const RECHECK = { activity: 'slipwayRecheckPurge', title: 'Take the cluster lock, and check again' } as const;
const REMOVE_OSDS = { activity: 'slipwayRemoveOsds', title: 'Empty and remove the Ceph OSDs' } as const;
const RESTORE_OSDS = { activity: 'slipwayRestoreOsds', title: 'Mark the running OSDs in again' } as const;
const SNAPSHOT = { activity: 'slipwaySnapshotEtcd', title: 'Save an etcd snapshot on a surviving node' } as const;
const REMOVE_MEMBER = { activity: 'slipwayRemoveEtcdMember', title: 'Remove the etcd member' } as const;
const EDIT_CONFIG = { activity: 'slipwayEditKubeadmConfig', title: 'Remove the node from kubeadm-config' } as const;
const DELETE_NODE = { activity: 'slipwayDeleteNode', title: 'Delete the Node' } as const;

type Options = Parameters<Runbook<'purgeNode'>>[1];

/** The first step of a purge. It changes nothing. */
export function checkPurge(run: Run, options: OptionsOf<'slipwayCheckPurge'>): Promise<ResultOf<'slipwayCheckPurge'>> {
  run.plan(CHECK);
  return run.step(CHECK, options);
}

export async function purge(run: Run, options: Options, checked: ResultOf<'slipwayCheckPurge'>) {
  const { identity, etcd, hasWork, isAlive, hasConfigEntry, hasStorage, summary } = checked;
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
  async function remove() {
    // Before a drain, which would stop the OSDs that Ceph copies from.
    if (hasStorage) {
      await onCancel(
        run,
        () => run.step(REMOVE_OSDS, { ...known, timeout: options.osdTimeout }),
        async () => {
          await run.cleanUp(RESTORE_OSDS, known);
          if (drainFirst && patched('cordon-before-osds')) await liftCordons(run);
        },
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
  }
  return releasingLock(run, () => (drainFirst ? releasingClaims(run, remove) : remove()));
}

export const purgeNode = defineWorkflow('purgeNode', async (run, options) =>
  purge(run, options, await checkPurge(run, { ...options, pinsNode: true })),
);
