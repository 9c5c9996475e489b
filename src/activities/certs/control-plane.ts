import { z } from 'zod';
import { digest } from '../../common/digest.js';
import { toMs } from '../../contracts/duration.js';
import { Failure } from '../../contracts/failures.js';
import type { Change } from '../../contracts/report.js';
import { few } from '../../contracts/text.js';
import { ConfigMaps, isPodReady, nameOf, type Node } from '../../kube/objects.js';
import type { KubeWriter } from '../../kube/writer.js';
import { apiRows, ownCertificateRows } from '../cluster/control-plane/certificate-rows.js';
import { certificateLifetime, KUBEADM_CONFIG } from '../cluster/control-plane/kubeadm-config.js';
import { requireNoServerInManualWork } from '../cluster/control-plane/manual-work.js';
import { expiryOf, isDue, requireFresh } from '../cluster/control-plane/x509.js';
import type { Attempt } from '../ops/activity.js';
import { checkHostTask, runHostTask } from '../ops/host-task.js';
import { readUnderLock } from '../ops/lock.js';
import { forEachHost } from '../ops/node-by-node.js';
import { defineState } from '../runtime/saved-state.js';
import { awaitComponents, COMPONENTS } from './components.js';
import {
  CAS,
  findControlPlane,
  hasOtherIssuer,
  type HostPki,
  KUBERNETES_DIR,
  LEAVES,
  readHostPki,
} from './host-pki.js';
import { findRancherCluster } from './rancher-pki.js';
import { renewByRestart } from './rancher-renewal.js';
import { hasWork, planRenewal, renewal, type Renewal } from './renewal-plan.js';
import { defineRotation, leaveUnrenewed, NotRotatable, type RotateInput, ROTATION_WORK, warnOfDue } from './target.js';

const nodeProgress = z.object({
  plan: renewal.optional(),
  restarts: z.array(z.string()).optional(),
  isDone: z.boolean().optional(),
});
type NodeProgress = z.infer<typeof nodeProgress>;

/** How far this step has come on a node. What a later run needs is on the node itself. */
export const rotationState = (node: string) => defineState(`certs of ${node}`, nodeProgress);

const tokenOf = ({ run, startedAt }: Attempt) => digest([run.mark, startedAt]);

function renewTask(
  attempt: Attempt,
  node: string,
  { files, components }: Renewal,
  { certificatesDir, backupDir }: RotateInput,
) {
  const backup = `${backupDir}/certs-${new Date(attempt.startedAt).toISOString().slice(0, 10)}-${tokenOf(attempt)}`;
  return {
    name: 'renew-certs',
    node,
    entersHost: true as const,
    result: z.object({}),
    backup,
    script: new URL('renew-certs.sh', import.meta.url),
    args: [certificatesDir, backup, components.join(' '), ...files.map((file) => file.replace('/', '-'))],
    mounts: [KUBERNETES_DIR, certificatesDir, backupDir].map((path) => ({ path, writable: true as const })),
  };
}

/** etcd reads a new certificate at the next connection, so its restart is not worth a quorum. */
async function safeRestarts(attempt: Attempt, node: string, components: string[], dead: Node[]): Promise<string[]> {
  const members = await attempt.kube.list({ ...COMPONENTS, labelSelector: 'component=etcd' });
  const isSafe =
    dead.length === 0 && members.length !== 2 && members.every((pod) => pod.spec?.nodeName === node || isPodReady(pod));
  if (isSafe || !components.includes('etcd')) return components;
  attempt.report.warn(
    `etcd on ${node} was not restarted, because the etcd cluster would lose its quorum. etcd loads the new files by itself`,
  );
  return components.filter((component) => component !== 'etcd');
}

function changeOf(node: string, { files, components }: Renewal): Change {
  const parts = [
    files.length > 0 && `renew ${files.join(', ')}`,
    components.length > 0 && `restart ${components.join(', ')}`,
  ];
  return {
    action: 'configured',
    kind: 'Certificates',
    name: node,
    detail: parts.filter(Boolean).join('; ') || 'restore a manifest',
  };
}

async function restartComponents(
  attempt: Attempt,
  client: KubeWriter,
  node: string,
  components: string[],
  input: RotateInput,
): Promise<void> {
  const task = {
    name: 'restart-components',
    node,
    result: z.object({}),
    outlastsKubelet: true as const,
    script: new URL('restart-components.sh', import.meta.url),
    args: [tokenOf(attempt), ...components],
    mounts: [{ path: KUBERNETES_DIR, writable: true as const }],
  };
  await runHostTask(attempt, client, task, input.hostTask);
  await awaitComponents(attempt, node, new Map(components.map((component) => [component, tokenOf(attempt)])));
}

async function rotateNode(
  attempt: Attempt,
  node: string,
  progress: NodeProgress,
  dead: Node[],
  input: RotateInput,
): Promise<void> {
  const { writer, report } = attempt;
  const plan = progress.plan as Renewal;
  const change = changeOf(node, plan);
  const task = renewTask(attempt, node, plan, input);

  async function renew(client: KubeWriter): Promise<void> {
    if (plan.files.length === 0) return;
    await runHostTask(attempt, client, task, input.hostTask);
    report.warn(`The old certificates and keys are in ${task.backup} on each renewed node`);
    if (plan.files.includes('admin.conf'))
      report.warn('Copies of admin.conf, such as ~/.kube/config, keep their old expiry date');
  }
  async function restart(client: KubeWriter): Promise<void> {
    progress.restarts ??= await safeRestarts(attempt, node, plan.components, dead);
    await restartComponents(attempt, client, node, progress.restarts, input);
    const { certificates, manifests } = await readHostPki(attempt, node, input);
    await awaitComponents(attempt, node, manifests);
    for (const file of plan.files) requireFresh(`${file} on ${node}`, certificates.get(file), input.renewBefore);
  }
  // In two parts, so that the renewal is reported even if a restart fails.
  await writer.perform(change, renew, { inDryRun: { check: () => checkHostTask(attempt, task, input.hostTask) } });
  await writer.perform(change, restart);
  progress.isDone = true;
}

/** Otherwise each pass of a schedule would restart the control plane. */
async function refuseShortLifetime({ kube }: Attempt, { renewBefore }: RotateInput): Promise<void> {
  const lifetime = certificateLifetime(await kube.find(ConfigMaps, KUBEADM_CONFIG));
  if (!lifetime || toMs(lifetime) > toMs(renewBefore)) return;
  const message = `renewBefore: must be below kubeadm's certificateValidityPeriod of ${lifetime}, or a new certificate would be due at once`;
  throw new Failure('InvalidInput', 'BadField', message);
}

function warnOfTheRest(attempt: Attempt, node: string, pki: HostPki, { files }: Renewal, renewBefore: string): void {
  const ofOthers = LEAVES.flatMap((leaf) => (hasOtherIssuer(pki, leaf) ? leaf.file : []));
  for (const file of new Set([...CAS, 'apiserver-etcd-client', ...ofOthers])) {
    const certificate = pki.certificates.get(file);
    const name = file.endsWith('.conf') ? file : `${file}.crt`;
    if (certificate && isDue(certificate, renewBefore) && !files.includes(file))
      warnOfDue(attempt, `${name} on ${node} expires at ${expiryOf(certificate)}, and kubeadm cannot renew it`);
  }
}

async function warnOfWhatTheApiShows(attempt: Attempt, { renewBefore }: RotateInput, why: Failure): Promise<void> {
  const due = (await apiRows(attempt, renewBefore)).filter((row) => row.due);
  // A CA or a proxy's certificate has a note that says so.
  const isOwn = due.some(({ name, note }) => !note || name === 'node certificates');
  if (due.length > 0)
    (isOwn ? leaveUnrenewed : warnOfDue)(
      attempt,
      `${few(due.map(({ name, where }) => `${name} of ${where}`))}. ${why.message}`,
    );
}

/** Plans for every node before the first write, so that one that must be refused stops them all. */
async function survey(attempt: Attempt, input: RotateInput) {
  const { live, dead } = await findControlPlane(attempt);
  const plans = new Map<string, Renewal>();
  /** By node: the restarts that an earlier run asked for. */
  const asked = new Map<string, Map<string, string>>();
  for (const node of live.map(nameOf)) {
    const saved = attempt.state.get(rotationState(node), {}).plan;
    if (saved) {
      plans.set(node, saved);
      continue;
    }
    const pki = await readHostPki(attempt, node, input);
    const plan = planRenewal(node, pki, input.renewBefore, input.renewNow);
    warnOfTheRest(attempt, node, pki, plan, input.renewBefore);
    if (plan.files.length > 0) await refuseShortLifetime(attempt, input);
    asked.set(node, new Map([...pki.manifests].filter(([name, token]) => token && !plan.components.includes(name))));
    plans.set(node, plan);
  }
  return { live, dead, plans, asked };
}

export const rotateControlPlaneCerts = defineRotation(
  'controlPlane',
  "the control plane's certificates",
  async (attempt, input) => {
    for (const { name, due, expires } of await ownCertificateRows(attempt, input.renewBefore))
      if (due) warnOfDue(attempt, `${name} expires at ${expires}. Give the Temporal worker a new kubeconfig`);
    const rancher = await findRancherCluster(attempt);
    if (rancher && (await renewByRestart(attempt, rancher, input))) return;

    const progressOf = (node: string) => attempt.state.get(rotationState(node), {});
    const { live, dead, plans, asked } = await readUnderLock(
      attempt,
      ROTATION_WORK,
      () => survey(attempt, input),
      (found) => [...found.plans.values()].some(hasWork),
    ).catch(async (error: unknown) => {
      if (error instanceof NotRotatable) await warnOfWhatTheApiShows(attempt, input, error);
      throw error;
    });
    if ([...plans.values()].some(hasWork)) await requireNoServerInManualWork(attempt, 'restart the control plane');
    for (const [node, plan] of plans) progressOf(node).plan = plan;

    // A restart that an earlier run asked for must have ended before any other node is touched.
    for (const [node, tokens] of asked) await awaitComponents(attempt, node, tokens);
    function isLeft(name: string): boolean {
      const { plan, isDone } = progressOf(name);
      return !isDone && plan !== undefined && hasWork(plan);
    }
    const { dead: skipped } = await forEachHost(attempt, [...live, ...dead], {
      kind: 'Certificates',
      isDone: (node) => !isLeft(nameOf(node)),
      run: (node) =>
        rotateNode(
          attempt,
          nameOf(node),
          progressOf(nameOf(node)),
          dead.filter((other) => other !== node),
          input,
        ),
    });
    for (const name of skipped) {
      if (isLeft(name)) leaveUnrenewed(attempt, `the certificates on ${name}, whose kubelet does not report`);
      else attempt.gaps.unchecked(`${name} is down, so its certificates were not checked`);
    }
  },
);
