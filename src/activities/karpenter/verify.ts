import { z } from 'zod';
import { Failure } from '../../contracts/failures.js';
import { RELEASE, verifyPoolOptions } from '../../contracts/karpenter.js';
import { clip } from '../../contracts/text.js';
import type { Wait } from '../../contracts/wait-reasons.js';
import { type Event, Events, nameOf, Nodes, type Pod, type PodSpec } from '../../kube/objects.js';
import { defineActivity, inputOf } from '../ops/activity.js';
import { describeProblem, explainPod } from '../ops/pod-problem.js';
import { TaskPods } from '../ops/task-pods.js';
import { defineState } from '../runtime/saved-state.js';
import { waitUntil } from '../runtime/wait.js';
import {
  conditionOf,
  isTrue,
  type NodeClaim,
  NodeClaims,
  type NodePool,
  NodePools,
  POOL_LABEL,
} from '../cluster/karpenter/kinds.js';

const STAGES = [
  ['Launched', "Check the Linode token, the root password's strength, the account's quota and the region"],
  ['Registered', 'Check the join address and token, and that the firewall lets the machine reach port 9345'],
  ['Initialized', "Check the node's network plugin and start-up taints"],
] as const;

export const VERIFY_STATE = defineState(
  'verify',
  z.object({
    /** The pool's claims and nodes from before the test. */
    earlier: z.array(z.string()).optional(),
    /** What the test last waited for, and on which claim. */
    last: z.object({ waitingFor: z.string(), advice: z.string(), claim: z.string() }).optional(),
    node: z.string().optional(),
  }),
);

/** It shares no node with any pod but those that every node has, so only a new or idle one will do. */
function podSpecFor(pool: NodePool, image: string): PodSpec {
  const matchExpressions = [
    { key: 'pod-template-generation', operator: 'DoesNotExist' },
    { key: 'tier', operator: 'NotIn', values: ['control-plane'] },
  ];
  const apart = { topologyKey: 'kubernetes.io/hostname', namespaceSelector: {}, labelSelector: { matchExpressions } };
  const securityContext = {
    runAsNonRoot: true,
    runAsUser: 65_535,
    allowPrivilegeEscalation: false,
    capabilities: { drop: ['ALL'] },
    seccompProfile: { type: 'RuntimeDefault' },
  };
  return {
    nodeSelector: { [POOL_LABEL]: nameOf(pool) },
    tolerations: pool.spec.template.spec.taints?.map(({ key, effect }) => ({ key, effect, operator: 'Exists' })),
    affinity: { podAntiAffinity: { requiredDuringSchedulingIgnoredDuringExecution: [apart] } },
    containers: [{ name: 'verify', image, securityContext, resources: { requests: { cpu: '100m', memory: '32Mi' } } }],
  };
}

function describeProvisioning(pod: Pod, claim: NodeClaim | undefined, events: Event[]): Wait & { advice: string } {
  if (pod.spec?.nodeName)
    return {
      waitReason: 'Pods',
      waitingFor: `the test pod on ${pod.spec.nodeName} (${describeProblem(explainPod(pod, events))})`,
      advice: 'Check that node',
    };
  if (!claim) {
    const said = events.findLast(
      ({ involvedObject, source }) => involvedObject.uid === pod.metadata.uid && source?.component === 'karpenter',
    )?.message;
    return {
      waitReason: 'Controller',
      waitingFor: `Karpenter to create a NodeClaim${said ? ` (${clip(said, 300)})` : ''}`,
      advice: "Check the pool's limits and requirements, and the controller's log",
    };
  }
  const [stage, advice] = STAGES.find(([type]) => !isTrue(claim, type)) ?? [
    'used by the pod',
    describeProblem(explainPod(pod, events)),
  ];
  // Only the reason: a provider's message may quote its request.
  const reason = conditionOf(claim, stage)?.reason;
  return {
    waitReason: 'NodeJoin',
    waitingFor: `the NodeClaim ${nameOf(claim)} to be ${stage}${reason ? ` (${reason})` : ''}`,
    advice,
  };
}

export const verifyKarpenter = defineActivity(
  inputOf(verifyPoolOptions),
  async (attempt, { nodePool = 'default', image }) => {
    if (attempt.dryRun) return { summary: 'A dry run creates no machine', skipped: true, verifiedNode: undefined };
    const pool = await attempt.kube.find(NodePools, { name: nodePool });
    if (!pool) throw new Failure('NotFound', 'PoolMissing', `The NodePool ${nodePool} does not exist`);
    const tasks = new TaskPods(attempt, RELEASE.namespace);
    const ofPool = { labelSelector: `${POOL_LABEL}=${nodePool}` };
    const state = attempt.state.get(VERIFY_STATE, {});
    // Names, not times: the worker's clock is not the cluster's.
    state.earlier ??= [
      ...(await attempt.kube.list({ kind: NodeClaims, ...ofPool })),
      ...(await attempt.kube.list({ kind: Nodes, ...ofPool })),
    ].map(nameOf);
    await attempt.requestCleanUp();
    await tasks.removeLeftovers();
    if (!state.node) await tasks.start(tasks.nameFor('karpenter'), podSpecFor(pool, image));

    const queries = {
      pods: tasks.query,
      claims: { kind: NodeClaims, ...ofPool },
      events: { kind: Events, namespace: RELEASE.namespace },
    };
    const node = await waitUntil(attempt, queries, async ({ pods: [pod], claims, events }) => {
      if (!pod && state.node) return { done: state.node };
      if (!pod) throw new Failure('Conflict', 'Deleted', 'Someone deleted the test pod');
      if (state.node ?? pod.status?.phase === 'Running') {
        state.node ??= pod.spec?.nodeName;
        await attempt.checkpoint();
        await tasks.remove([pod]);
        return { waitReason: 'Deletion', waitingFor: 'the test pod to be deleted' };
      }
      const fresh = claims.filter(
        (claim) => !state.earlier?.includes(nameOf(claim)) && !claim.metadata.deletionTimestamp,
      );
      const { last } = state;
      const claim = fresh.find((one) => !last || nameOf(one) === last.claim);
      // For as long as the pod is pending, Karpenter would buy one machine after another.
      if (last && !claim && !pod.spec?.nodeName)
        throw new Failure(
          'Unhealthy',
          'ClaimAbandoned',
          `Karpenter gave up on a machine while this run waited for ${last.waitingFor}. ${last.advice}`,
        );
      const blocker = describeProvisioning(pod, claim, events);
      if (claim) state.last = { waitingFor: blocker.waitingFor, advice: blocker.advice, claim: nameOf(claim) };
      return blocker;
    });

    if (!state.earlier.includes(node)) return { verifiedNode: node, summary: `A pod ran on the new node ${node}` };
    const summary = `The test pod ran on ${node}, an idle node that existed before. So the test does not show that a new node can join`;
    attempt.gaps.unchecked(summary);
    return { summary, skipped: true, verifiedNode: undefined };
  },
);
