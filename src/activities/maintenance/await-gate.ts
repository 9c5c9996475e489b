import { Failure } from '../../contracts/failures.js';
import type { WaitReason } from '../../contracts/wait-reasons.js';
import type { Node, Pod } from '../../kube/objects.js';
import { CensusTaker, slicesOn } from '../cluster/gpus/census.js';
import { type FaultRules, inspectNode, isPluginPod } from '../cluster/gpus/health/inspect.js';
import { nodeQuery } from '../cluster/nodes/choose-nodes.js';
import { nodeGone } from '../cluster/nodes/deletion.js';
import { type Obstacle, whyNotInService } from '../cluster/nodes/gate.js';
import { describeEndlessWait } from '../cluster/nodes/neighbours.js';
import { SIGN_QUERIES, toSigns } from '../cluster/nodes/signs.js';
import { stateOf } from '../cluster/nodes/state.js';
import { podsOn } from '../cluster/workloads/drain-plan.js';
import type { Attempt } from '../ops/activity.js';
import { Held } from '../runtime/held.js';
import { TIMINGS } from '../runtime/timings.js';
import { waitUntil } from '../runtime/wait.js';

const STAYS = 'The node stays cordoned';

const ADVICE: Partial<Record<Obstacle['code'], string>> = {
  NodeReady: `Check its kubelet. ${STAYS}`,
  Gpus: `"slipway diagnose-gpu" says why. ${STAYS}`,
};

export const WAIT_REASON_OF: Record<Obstacle['code'], WaitReason> = {
  Unverified: 'Confirmation',
  Fault: 'Confirmation',
  OtherTool: 'OtherTool',
  NodeReady: 'NodeReady',
  Gpus: 'Gpus',
  Nics: 'Gpus',
  GpuTest: 'GpuTest',
};

/** What the gate reads, for a wait. */
export function gateQueries(names: string[]) {
  const pods = podsOn(names);
  return {
    nodes: nodeQuery({ nodes: names }),
    pods: { ...pods, keep: (pod: Pod) => Boolean(pods.keep?.(pod)) && isPluginPod(pod) },
    resourceSlices: slicesOn(names),
    ...SIGN_QUERIES,
  };
}

/** Waits until the gate would let the node through, and has done so for `holdMs`. */
export function awaitGate(attempt: Attempt, name: string, holdMs: number, rules: FaultRules | undefined) {
  const taker = new CensusTaker(attempt);
  let held = new Held();
  return waitUntil(attempt, gateQueries([name]), async ({ nodes: [node], pods, ...seen }) => {
    if (!node) throw nodeGone(name);
    const census = await taker.take(seen);
    const gpusOf = (live: Node) => inspectNode(live, pods, census, rules);
    const signs = toSigns(seen, attempt.kube.now());
    const obstacle = whyNotInService(stateOf(node), node, gpusOf(node), 'verified', signs);
    held = held.observe([obstacle?.code ?? 'open']);
    if (held.hasHeld('open', holdMs)) return { done: { node, gpusOf } };
    if (!obstacle)
      return {
        waitReason: 'Confirmation',
        waitingFor: `the kubelet to confirm the GPUs of ${name}`,
        recheckMs: held.remainingMs('open', holdMs),
      };
    const { code, detail, advice } = obstacle;
    if (advice)
      throw new Failure('Conflict', 'NodeBusy', `${describeEndlessWait({ waitingFor: detail, advice })}. ${STAYS}`);
    // A monitor gets a moment to withdraw its report.
    if (held.hasHeld('Fault', TIMINGS.reportDelayMs))
      throw new Failure('Unhealthy', 'FaultRemains', `${detail}. ${STAYS}`);
    return {
      waitReason: WAIT_REASON_OF[code],
      waitingFor: code === 'Fault' ? `a new report: ${detail}` : detail,
      recheckMs: held.remainingMs('Fault', TIMINGS.reportDelayMs),
      pollMs: census.pollMs ?? signs.pollMs,
      advice: ADVICE[code] ?? STAYS,
    };
  });
}
