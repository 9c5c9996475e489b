// RKE2 replaces etcd and the API server only after its kubelet is back, and only if their files have changed.
import { few } from '../../contracts/text.js';
import { isPodReady, nameOf, type Node, type Pod, Pods, uidOf } from '../../kube/objects.js';
import { isServer } from '../cluster/nodes/roles.js';
import type { Attempt } from '../ops/activity.js';
import { Held } from '../runtime/held.js';
import { type Verdict, waitUntil } from '../runtime/wait.js';

/** A pod that is still the old one after this long is taken to stay. */
const SETTLE_MS = 60_000;
const READY = 'ready';

/** UIDs by name. */
type StaticPods = Record<string, string>;

const queryFor = (node: string) => ({
  kind: Pods,
  namespace: 'kube-system',
  labelSelector: 'tier=control-plane,component in (etcd,kube-apiserver)',
  fieldSelector: `spec.nodeName=${node}`,
});

export async function readStaticPods({ kube }: Attempt, node: Node): Promise<StaticPods> {
  const pods = isServer(node) ? await kube.list(queryFor(nameOf(node))) : [];
  return Object.fromEntries(pods.map((pod) => [nameOf(pod), uidOf(pod)]));
}

export function judgeStaticPods(before: StaticPods, pods: readonly Pod[], earlier: Held, now: number) {
  const unready = Object.keys(before).filter((name) => !pods.some((pod) => nameOf(pod) === name && isPodReady(pod)));
  const old = pods.filter((pod) => before[nameOf(pod)] === uidOf(pod)).map(nameOf);
  const held = earlier.observe(unready.length === 0 ? [READY] : [], now);
  let verdict: Verdict<undefined> = { done: undefined };
  if (unready.length > 0) verdict = { waitReason: 'Pods', waitingFor: `${few(unready)} to be Ready` };
  else if (old.length > 0 && !held.hasHeld(READY, SETTLE_MS))
    verdict = {
      waitReason: 'Pods',
      waitingFor: `${few(old)} to restart`,
      recheckMs: held.remainingMs(READY, SETTLE_MS),
    };
  return { held, verdict };
}

/** Until then the next server's restart could cost etcd its quorum. */
export async function awaitStaticPods(attempt: Attempt, node: string, before: StaticPods): Promise<void> {
  if (Object.keys(before).length === 0) return;
  let held = new Held();
  await waitUntil(attempt, { pods: queryFor(node) }, ({ pods }) => {
    const judged = judgeStaticPods(before, pods, held, Date.now());
    held = judged.held;
    return judged.verdict;
  });
}
