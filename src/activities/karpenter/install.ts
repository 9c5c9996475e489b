import { z } from 'zod';
import { Failure } from '../../contracts/failures.js';
import { type InstallOptions, installOptions, RELEASE, SECRET_VALUES } from '../../contracts/karpenter.js';
import type { Change } from '../../contracts/report.js';
import { isRecord } from '../../contracts/text.js';
import { type Node, Nodes } from '../../kube/objects.js';
import type { KubeWriter } from '../../kube/writer.js';
import { isControlPlane } from '../cluster/nodes/roles.js';
import { type Attempt, defineActivity, inputOf } from '../ops/activity.js';
import { readUnderLock } from '../ops/lock.js';
import { defineState } from '../runtime/saved-state.js';
import { isLocal, withChart } from './chart.js';
import { helm, helmTimeout } from './helm.js';
import { findJoinDetails, readSecretText } from './join.js';
import { checkPools, liveRke2Version } from './pools.js';
import {
  findRevision,
  isCurrent,
  isPending,
  labelsFor,
  recoverRelease,
  RELEASE_SUBJECT,
  requireAdopted,
  type Revision,
  valuesToKeep,
} from './release.js';
import { checkExclusion } from './upgrader.js';

type Secrets = Record<(typeof SECRET_VALUES)[number], string>;

export const RELEASE_STATE = defineState('release', z.object({ isNew: z.boolean() }));

const byVersion = (a: string, b: string) => a.localeCompare(b, 'en', { numeric: true });

/** The oldest server's, since a kubelet must not be newer than any API server. */
export function chooseRke2Version(nodes: readonly Node[], given: string | undefined): string {
  const versionsOf = (some: readonly Node[]) =>
    some.map(({ status }) => status?.nodeInfo?.kubeletVersion ?? '').filter((version) => version.includes('+rke2'));
  const [own = versionsOf(nodes).sort(byVersion)[0]] = versionsOf(nodes.filter(isControlPlane)).sort(byVersion);
  const minorOf = (version: string) => Number(version.split('.')[1]);
  if (given && own && minorOf(given) > minorOf(own))
    throw new Failure(
      'InvalidInput',
      'BadField',
      `nodeClass.rke2Version: ${given} is newer than the control plane's ${own}`,
    );
  const version = given ?? own;
  if (version) return version;
  throw new Failure(
    'Unsupported',
    'NotRke2',
    'No node runs RKE2, so its version is unknown. Give nodeClass.rke2Version',
  );
}

function valuesOf(given: Record<string, unknown>, secrets: Secrets): object {
  const section = (value: unknown) => (isRecord(value) ? value : {});
  const rancherLinode = section(given.rancherLinode);
  const encoded = Object.fromEntries(SECRET_VALUES.map((key) => [key, Buffer.from(secrets[key]).toString('base64')]));
  return { ...given, rancherLinode: { ...rancherLinode, cluster: { ...section(rancherLinode.cluster), ...encoded } } };
}

async function readLinodeSecrets(attempt: Attempt, options: InstallOptions) {
  const linodeToken = (await readSecretText(attempt, 'linodeToken', options.linodeToken)).trim();
  const rootPass = await readSecretText(attempt, 'rootPassword', options.rootPassword);
  const { length } = [...rootPass];
  if (length >= 11 && length <= 128) return { linodeToken, rootPass };
  throw new Failure('InvalidInput', 'BadSecret', 'rootPassword: Linode requires 11 to 128 characters');
}

/** All that can be checked of the whole install is checked here, before Helm writes. */
export const installChart = defineActivity(inputOf(installOptions), async (attempt, options) => {
  const linode = await readLinodeSecrets(attempt, options);
  const nodes = await attempt.kube.list({ kind: Nodes });
  const wanted = chooseRke2Version(nodes, options.nodeClass.rke2Version);
  const rke2Version = options.nodeClass.rke2Version ?? (await liveRke2Version(attempt, options)) ?? wanted;
  if (rke2Version !== wanted)
    attempt.report.warn(
      `New machines keep getting ${rke2Version}, but the cluster runs ${wanted}. Set nodeClass.rke2Version. Karpenter may then replace its machines`,
    );
  if (options.upgrader !== false) await checkExclusion(attempt, nodes, options.upgrader?.strategy ?? 'nodePool');
  await checkPools(attempt, { ...options, nodeClass: { ...options.nodeClass, rke2Version } });
  const found = await findRevision(attempt.kube);
  const first = attempt.state.get(RELEASE_STATE, { isNew: !found });
  if (!options.takeOver) requireAdopted(found);

  return withChart(attempt, options.chart, async (path, digest) => {
    const secrets = { ...linode, ...(await findJoinDetails(attempt, nodes, options)) };
    const valuesAfter = (live: Revision | undefined) =>
      valuesOf(options.values === undefined ? valuesToKeep(live) : (options.values ?? {}), secrets);
    let values = valuesAfter(found);
    const upgrade = (flag: string, permit?: KubeWriter) => {
      const args = [
        'upgrade',
        '--install',
        RELEASE.name,
        path,
        '--create-namespace',
        '--reset-values',
        '--values=-',
        helmTimeout(attempt),
        // A caller's own chart could name any of the worker's files in its schema.
        ...(isLocal(options.chart) ? [] : ['--skip-schema-validation']),
      ];
      return helm(attempt, { args: [...args, flag], values, secrets: Object.values(secrets), permit });
    };
    let revision = found;
    if (!isCurrent(found, digest, values)) {
      if (!isPending(found)) await upgrade('--dry-run=server');
      revision = await readUnderLock(attempt, 'a Helm release', () => recoverRelease(attempt));
      values = valuesAfter(revision);
    }
    if (revision && isCurrent(revision, digest, values)) {
      attempt.report.unchanged(RELEASE_SUBJECT);
      return { revision: revision.number, rke2Version, summary: `Revision ${revision.number} is current` };
    }

    const next = (revision?.number ?? 0) + 1;
    const detail = 'helm upgrade --install';
    const change: Change = { action: first.isNew ? 'created' : 'configured', ...RELEASE_SUBJECT, detail };
    await attempt.writer.perform(change, (permit) => upgrade(labelsFor(next, digest), permit), {
      inDryRun: { detail: `would run ${detail}` },
    });
    const made = attempt.dryRun ? undefined : await findRevision(attempt.kube);
    if (!attempt.dryRun && made?.status !== 'deployed')
      throw new Failure(
        'Unhealthy',
        'HelmFailed',
        `Helm reported success, but the release is ${made?.status ?? 'missing'}`,
        {
          retry: 'untilDeadline',
        },
      );
    return {
      revision: made?.number ?? next,
      rke2Version,
      summary: `Revision ${made?.number ?? next} ${attempt.dryRun ? 'would be' : 'is'} deployed`,
    };
  });
});
