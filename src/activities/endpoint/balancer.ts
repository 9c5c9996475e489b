import { readFile } from 'node:fs/promises';
import { z } from 'zod';
import { balancerOptions } from '../../contracts/endpoint.js';
import { Failure } from '../../contracts/failures.js';
import { MOST_LISTED } from '../../contracts/report.js';
import { clip, few, plural } from '../../contracts/text.js';
import {
  isLinux,
  isMirrorPod,
  isPodReady,
  isReporting,
  nameOf,
  type Node,
  Nodes,
  type Pod,
  Pods,
} from '../../kube/objects.js';
import type { KubeWriter } from '../../kube/writer.js';
import { HAPROXY_MARK } from '../cluster/nodes/roles.js';
import { type Attempt, defineActivity, inputOf } from '../ops/activity.js';
import { checkHostTask, forgetHostTask, runHostTask } from '../ops/host-task.js';
import { readUnderLock } from '../ops/lock.js';
import { forEachHost } from '../ops/node-by-node.js';
import { isOurs, notOurs } from '../ops/ownership.js';
import { explainPod } from '../ops/pod-problem.js';
import { Held } from '../runtime/held.js';
import { waitUntil } from '../runtime/wait.js';
import { type Balancer, CONFIG_DIR, findBackends, liveSettings, MANIFEST_MARK, planBalancer } from './haproxy.js';
import { refuseRancher } from './kubeadm-only.js';

const VALIDATE = 'printf %s "$1" >"$2"; haproxy -c -f "$2"; code=$?; rm "$2"; exit $code';
/** By then a pod's readiness is that of its new config. */
const TRIAL_MS = 6000;
const input = inputOf(balancerOptions);
type Input = z.infer<typeof input>;

const KIND = 'LoadBalancer';
const isBalancerPod = (pod: Pod) => isMirrorPod(pod) && nameOf(pod) === `haproxy-${pod.spec?.nodeName}`;
const runs = (pod: Pod | undefined, { manifestMark }: Balancer) =>
  pod?.metadata.annotations?.[MANIFEST_MARK] === manifestMark;
const stepMark = ({ startedAt }: Attempt) => startedAt.toString(36);

const TAKE_OVER = 'Stop the tool that manages it, then set takeOver';

function taskFor(node: string, { image, port, config, manifest, backends }: Balancer, { takeOver = false }: Input) {
  return {
    name: 'haproxy',
    node,
    result: z.partialRecord(z.enum(['foreign', 'portInUse', 'unreachable']), z.string()),
    first: { image, command: ['sh', '-c', VALIDATE, 'validate', config, `${CONFIG_DIR}/.candidate.cfg`] },
    script: new URL('install-haproxy.sh', import.meta.url),
    args: [config, manifest, String(takeOver), String(port), ...backends],
    mounts: [CONFIG_DIR, '/etc/kubernetes'].map((path) => ({ path, writable: true as const })),
  };
}

function refuseByResult(node: string, balancer: Balancer, result: z.infer<ReturnType<typeof taskFor>['result']>): void {
  if (result.foreign) throw notOurs(`${result.foreign} on ${node}`, TAKE_OVER);
  if (result.portInUse)
    throw new Failure(
      'Unsafe',
      'PortInUse',
      `A kubeconfig on ${node} uses the load balancer's port ${result.portInUse}. Keep that port, or run setKubeconfigServer on the node first`,
    );
  if (result.unreachable)
    throw new Failure(
      'Unreachable',
      'ProbeFailed',
      `${node} reaches none of ${few(balancer.backends)}, so the node was not changed. Check apiServerPort`,
    );
}

/** Has the node's HAProxy load its config, and waits until it has served with that for `trialMs`. */
async function awaitBalancer(
  attempt: Attempt,
  client: KubeWriter,
  node: string,
  balancer: Balancer,
  trialMs: number,
): Promise<void> {
  const queries = {
    pods: { kind: Pods, namespace: 'kube-system', fieldSelector: `metadata.name=haproxy-${node}` },
    nodes: { kind: Nodes, fieldSelector: `metadata.name=${node}` },
  };
  const reload = await readFile(new URL('reload-haproxy.sh', import.meta.url), 'utf8');
  let isReloaded = false;
  let serving = new Held();
  await waitUntil(attempt, queries, async ({ pods: [pod], nodes: [live] }) => {
    if (!live || !isReporting(live))
      throw new Failure(
        'Unhealthy',
        'NodeCutOff',
        `The kubelet of ${node} stopped reporting after its load balancer changed. No other node will be changed. Check /etc/haproxy on ${node}`,
      );
    const advice = `Read the log of kube-system/haproxy-${node}, and check that the node reaches the API servers`;
    if (!pod || !runs(pod, balancer))
      return { waitReason: 'LoadBalancer', waitingFor: `HAProxy on ${node} to start (no new pod yet)`, advice };
    const problem = explainPod(pod, []);
    if (problem)
      return { waitReason: 'LoadBalancer', waitingFor: `HAProxy on ${node} to start (${problem.detail})`, advice };
    if (!isReloaded) {
      const { exitCode, stderr } = await client.exec(pod.metadata, 'haproxy', [
        'sh',
        '-c',
        reload,
        'reload',
        balancer.socket,
      ]);
      const waitingFor = `HAProxy on ${node} to load its config ${clip(stderr, 200)}`.trim();
      if (exitCode !== 0) return { waitReason: 'LoadBalancer', waitingFor, advice, recheckMs: 500 };
      isReloaded = true;
    }
    serving = serving.observe([node]);
    if (!serving.hasHeld(node, trialMs))
      return { waitReason: 'LoadBalancer', waitingFor: `HAProxy on ${node} to confirm its new config`, recheckMs: 500 };
    return isPodReady(pod)
      ? { done: undefined }
      : { waitReason: 'LoadBalancer', waitingFor: `HAProxy on ${node} to reach a ready API server`, advice };
  });
}

async function install(
  attempt: Attempt,
  node: string,
  balancer: Balancer,
  options: Input,
  trialMs: number,
): Promise<void> {
  const task = taskFor(node, balancer, options);
  async function apply(client: KubeWriter): Promise<void> {
    refuseByResult(node, balancer, await runHostTask(attempt, client, task, options.hostTask));
    await awaitBalancer(attempt, client, node, balancer, trialMs);
    const annotations = { [HAPROXY_MARK]: `${balancer.mark} ${stepMark(attempt)}` };
    await client.patch(Nodes, { name: node }, { metadata: { annotations } });
    forgetHostTask(attempt, task);
  }
  const detail = `HAProxy in front of ${few(balancer.backends, 5)}`;
  const check = () => checkHostTask(attempt, task, options.hostTask);
  await attempt.writer.perform({ action: 'configured', kind: KIND, name: node, detail }, apply, {
    inDryRun: { check },
  });
}

async function survey(attempt: Attempt, options: Input) {
  const [all, listed] = await Promise.all([
    attempt.kube.list({ kind: Nodes }),
    attempt.kube.list({ kind: Pods, namespace: 'kube-system', keep: isBalancerPod }),
  ]);
  refuseRancher(all);
  const backends = findBackends(all, options.apiServerPort);
  const live = liveSettings(listed.filter(isOurs));
  const balancer = planBalancer(backends, { image: options.image ?? live.image, port: options.port ?? live.port });
  const others = listed.filter((pod) => !isOurs(pod));
  if (others.length > 0 && !options.takeOver)
    throw notOurs(`The static pod ${few(others.map(nameOf))}`, TAKE_OVER, others[0]);

  const pods = new Map(listed.map((pod) => [pod.spec?.nodeName, pod]));
  function isCurrent(node: Node): boolean {
    const [mark, by] = node.metadata.annotations?.[HAPROXY_MARK]?.split(' ') ?? [];
    const pod = pods.get(nameOf(node));
    return (
      mark === balancer.mark &&
      (!options.rewrite || by === stepMark(attempt)) &&
      runs(pod, balancer) &&
      isPodReady(pod as Pod)
    );
  }
  const hasWork = all.some((node) => isLinux(node) && isReporting(node) && !isCurrent(node));
  return { all, backends, balancer, isCurrent, hasWork };
}

/** kubeadm's own certificate has neither name, and kURL's has "localhost". */
async function loopbackName(attempt: Attempt): Promise<string> {
  const certificate = await attempt.kube.servingCertificate();
  const name = certificate?.checkIP('127.0.0.1') ?? certificate?.checkHost('localhost');
  if (!name)
    attempt.report.warn(
      "The kubelets cannot use the load balancer yet. Add 127.0.0.1 to kubeadm's apiServer.certSANs, then create each API server's certificate again",
    );
  return name ?? '127.0.0.1';
}

export const reconcileInternalLoadBalancer = defineActivity(input, async (attempt, options) => {
  const { all, backends, balancer, isCurrent } = await readUnderLock(
    attempt,
    'the internal load balancer',
    () => survey(attempt, options),
    ({ hasWork }) => hasWork,
  );
  const { dead, notLinux, gone } = await forEachHost(attempt, all, {
    kind: KIND,
    isDone: isCurrent,
    run: (node, isFirst) => install(attempt, nameOf(node), balancer, options, isFirst ? TRIAL_MS : 0),
    maxParallel: options.maxParallel,
    skipsDyingNodes: true,
  });
  if (dead.length > 0)
    attempt.gaps.undone(`Skipped ${few(dead)}, whose kubelet does not report. Run this again when the kubelet is back`);

  const balancedNodes = all.length - notLinux.length - dead.length - gone.length;
  if (balancedNodes === 0)
    throw new Failure('Unhealthy', 'NodeDown', `No node has a kubelet that reports: ${few(dead)}`);
  return {
    server: `https://${await loopbackName(attempt)}:${balancer.port}`,
    backends,
    balancedNodes,
    deadNodes: dead.sort().slice(0, MOST_LISTED),
    summary: `${plural(balancedNodes, 'node')} ${attempt.dryRun ? 'would balance' : 'balance'} over ${plural(backends.length, 'API server')}`,
  };
});
