import { timeout } from '../../contracts/cluster.js';
import { Failure } from '../../contracts/failures.js';
import { RELEASE } from '../../contracts/karpenter.js';
import { few } from '../../contracts/text.js';
import { type Deployment, Deployments, Events, isPodReady, nameOf, Pods } from '../../kube/objects.js';
import { rolloutLag } from '../cluster/workloads/controllers.js';
import { defineActivity, inputOf } from '../ops/activity.js';
import { helmReleaseOf } from '../ops/ownership.js';
import { describeWithoutOutput, explainPod } from '../ops/pod-problem.js';
import { waitUntil } from '../runtime/wait.js';
import { conditionOf, Definitions, findNodeClassKind, NODE_CLASS, NodePools } from '../cluster/karpenter/kinds.js';

const { namespace } = RELEASE;
const POOL_DEFINITION = 'nodepools.karpenter.sh';

/** The vendor's names and labels are not published, so the controller is whatever Deployment the release made. */
const isOfRelease = (deployment: Deployment) => helmReleaseOf(deployment) === RELEASE.name;

export const CONTROLLER_QUERY = { kind: Deployments, namespace, keep: isOfRelease };

export const waitForKarpenter = defineActivity(inputOf({ timeout: timeout('5m') }), async (attempt) => {
  if (attempt.dryRun) return { summary: 'A dry run does not wait for the controller', skipped: true };
  const definitions = { kind: Definitions, fieldSelector: `metadata.name=${POOL_DEFINITION}` };
  await waitUntil(attempt, { definitions }, async ({ definitions: [pools] }) => {
    const advice =
      "Check that this is the vendor's chart for Rancher and Linode. Helm installs a chart's crds/ only once";
    const isServed = pools && conditionOf(pools, 'Established')?.status === 'True';
    if (!isServed) return { waitReason: 'Controller', waitingFor: `the CRD of ${NodePools.kind}`, advice };
    if (await findNodeClassKind(attempt.kube)) return { done: undefined };
    return {
      waitReason: 'Controller',
      waitingFor: `the CRD of ${NODE_CLASS.kind} in ${NODE_CLASS.group}`,
      advice,
      recheckMs: 300,
    };
  });

  const queries = {
    deployments: CONTROLLER_QUERY,
    pods: { kind: Pods, namespace },
    events: { kind: Events, namespace },
  };
  return waitUntil(attempt, queries, ({ deployments, pods, events }) => {
    if (deployments.length === 0)
      return {
        waitReason: 'Pods',
        waitingFor: `a Deployment of the release in ${namespace}`,
        advice: 'Check the chart and its values',
      };
    if (deployments.every(({ spec }) => spec.replicas === 0))
      throw new Failure(
        'Unhealthy',
        'ControllerStopped',
        `${few(deployments.map(nameOf))} in ${namespace} is scaled to zero. Scale it up`,
      );
    const lags = deployments.flatMap((deployment) => rolloutLag(deployment) ?? []);
    if (lags.length === 0) return { done: { summary: `Ready: ${few(deployments.map(nameOf))}` } };

    // Its log is not quoted, since the controller knows the secrets.
    const pod = pods.find(
      (one) =>
        !isPodReady(one) &&
        !one.metadata.deletionTimestamp &&
        deployments.some((owner) => nameOf(one).startsWith(nameOf(owner))),
    );
    const why = pod && describeWithoutOutput(explainPod(pod, events));
    return {
      waitReason: 'Pods',
      waitingFor: `the controller ${few(lags)}${pod ? `: ${nameOf(pod)}: ${why}` : ''}`,
      advice: `See "kubectl -n ${namespace} describe pods", and their logs`,
    };
  });
});
