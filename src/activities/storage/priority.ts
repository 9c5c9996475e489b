import { z } from 'zod';
import { Failure } from '../../contracts/failures.js';
import { priorityOptions, type Rook, STORAGE_DEFAULTS } from '../../contracts/storage.js';
import { few } from '../../contracts/text.js';
import { defineKind, type Deployment, Deployments, fullName } from '../../kube/objects.js';
import {
  CephFilesystems,
  editCephCluster,
  editSpec,
  type PoolOwner,
  requireCephCluster,
  requireRook,
  STORAGE_WORK,
} from '../cluster/ceph/rook.js';
import { rolloutLag } from '../cluster/workloads/controllers.js';
import { type Attempt, defineActivity, inputOf } from '../ops/activity.js';
import { readUnderLock } from '../ops/lock.js';
import { defineState } from '../runtime/saved-state.js';
import { waitForEffect } from '../runtime/wait.js';

const PriorityClasses = defineKind('scheduling.k8s.io/v1', 'PriorityClass');
const DAEMONS = 'app in (rook-ceph-mon,rook-ceph-mgr,rook-ceph-osd,rook-ceph-mds)';

export const PRIORITY_STATE = defineState('priority', z.object({ hasBegun: z.boolean() }));

/** Daemons that one field of Rook's restarts. */
interface Group {
  name: string;
  has: string | undefined;
  includes: (deployment: Deployment) => boolean;
  set: () => Promise<unknown>;
}

async function groupsOf(attempt: Attempt, rook: Rook, filesystems: string[], wanted: string): Promise<Group[]> {
  const { priorityClassNames: names } = (await requireCephCluster(attempt.kube, rook)).spec;
  const groups = ['mgr', 'mon', 'osd'].map((daemon): Group => ({
    name: daemon,
    has: names?.[daemon] || names?.all,
    includes: ({ metadata }) => metadata.labels?.app === `rook-ceph-${daemon}`,
    set: () =>
      editCephCluster(attempt, rook, ({ spec }) =>
        spec.priorityClassNames?.[daemon] || spec.priorityClassNames?.all
          ? undefined
          : {
              spec: { priorityClassNames: { [daemon]: wanted } },
              detail: `give its daemons the priority class ${wanted}`,
            },
      ),
  }));
  for (const name of filesystems) {
    const read = () => attempt.kube.findOptional(CephFilesystems, { namespace: rook.namespace, name });
    const first = await read();
    if (!first) continue;
    const plan = ({ spec }: PoolOwner) =>
      spec.metadataServer?.priorityClassName
        ? undefined
        : {
            spec: { metadataServer: { priorityClassName: wanted } },
            detail: `give its daemons the priority class ${wanted}`,
          };
    groups.push({
      name: `mds of ${name}`,
      has: first.spec.metadataServer?.priorityClassName,
      includes: ({ metadata }) => metadata.labels?.app === 'rook-ceph-mds' && metadata.labels.rook_file_system === name,
      set: () => editSpec(attempt, CephFilesystems, async () => (await read()) ?? first, plan),
    });
  }
  return groups;
}

/** One kind of daemon at a time, and the next only when Rook has restarted the last. A user's own class stays. */
export const prioritizeRook = defineActivity(inputOf(priorityOptions), async (attempt, input) => {
  const {
    rook,
    filesystems = STORAGE_DEFAULTS.filesystems,
    priorityClass: wanted = STORAGE_DEFAULTS.priorityClass,
  } = input;
  if (wanted === false) return { summary: 'Turned off by priorityClass: false', skipped: true };
  const [groups] = await Promise.all([groupsOf(attempt, rook, filesystems, wanted), requireRook(attempt.kube, rook)]);
  const progress = attempt.state.get(PRIORITY_STATE, { hasBegun: false });
  const summary = `Rook's daemons ${attempt.dryRun ? 'would have' : 'have'} a priority class`;
  if (!progress.hasBegun && groups.every(({ has }) => has)) return { summary };
  if (!(await attempt.kube.find(PriorityClasses, { name: wanted }))) {
    const message = `The PriorityClass ${wanted} does not exist, so pods that name it would be refused`;
    if (input.priorityClass) throw new Failure('NotFound', 'PriorityClassMissing', message);
    return { summary: message, skipped: true };
  }

  const query = { kind: Deployments, namespace: rook.namespace, labelSelector: DAEMONS };
  const asked = new Set(groups.filter(({ has }) => has === wanted));
  const lagOf = (deployment: Deployment) =>
    [...asked].some(({ includes }) => includes(deployment)) &&
    deployment.spec.template.spec?.priorityClassName !== wanted
      ? `${fullName(deployment.metadata)} (Rook has not changed it yet)`
      : rolloutLag(deployment);
  const settle = () =>
    waitForEffect(attempt, { daemons: query }, ({ daemons }) => {
      const lags = daemons.flatMap((deployment) => lagOf(deployment) ?? []);
      return lags.length > 0
        ? { waitReason: 'Controller', waitingFor: few(lags), advice: "Read the log of Rook's operator" }
        : { done: undefined };
    });

  const findUnready = async () =>
    progress.hasBegun || asked.size > 0 ? [] : (await attempt.kube.list(query)).flatMap((one) => rolloutLag(one) ?? []);
  const down = await readUnderLock(attempt, STORAGE_WORK, findUnready, (found) => found.length === 0);
  if (down.length > 0)
    return { summary: `Cannot restart a daemon while other daemons are not ready: ${few(down)}`, skipped: true };
  progress.hasBegun = true;
  for (const group of groups.filter(({ has }) => !has)) {
    await settle();
    attempt.deadline.renew();
    await group.set();
    asked.add(group);
  }
  for (const group of groups.filter(({ has }) => has === wanted)) await group.set();
  await settle();
  return { summary };
});
