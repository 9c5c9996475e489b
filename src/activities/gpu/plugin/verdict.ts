// What a wait for GPUs says while it is not done, and when it gives up.
import { Failure } from '../../../contracts/failures.js';
import { formatFinding } from '../../../contracts/findings.js';
import { few, plural } from '../../../contracts/text.js';
import type { DaemonSet } from '../../../kube/objects.js';
import { type Cause, CAUSES } from '../../cluster/gpus/diagnose/causes.js';
import { describeSelector, type NodeDiagnosis } from '../../cluster/gpus/diagnose/diagnose.js';
import { toFinding, toFindings } from '../../cluster/gpus/diagnose/findings.js';
import { picksGpuNodes } from '../../cluster/gpus/plugins.js';
import { describeResource, type Sharing } from '../../cluster/gpus/sharing.js';
import type { Held } from '../../runtime/held.js';
import type { Blocker } from '../../runtime/progress.js';
import { stoppedAdvice } from './upgrade-plan.js';

/** Several watches feed a verdict, and one may lag. A fault must last this long to end the step. */
export const CONFIRM_MS = 2000;
const POLL_MS = 250;

interface Aim {
  minNodes: number;
  gpusPerNode: number;
  sharing: Sharing;
  plugin?: DaemonSet;
  /** Who serves the GPUs, where no plugin that Slipway can judge does. */
  provider?: string;
}

export interface Tally {
  /** Nodes that serve their GPUs. */
  done: number;
  /** Nodes that labels or a selector show to have GPUs. */
  known: number;
  /** The nodes that an upgrade has taken down, and how many wait for their turn. */
  down: string[];
  queued: number;
  /** Without minNodes: the GPU nodes that the wait still needs. */
  missing?: string[];
  /** Of the nodes that block the wait. */
  diagnoses: NodeDiagnosis[];
}

/** Whether the faults that waiting cannot fix keep the goal out of reach. */
function isOutOfReach({ minNodes }: Aim, { done, known, down, missing = [], diagnoses }: Tally): boolean {
  const final = diagnoses.flatMap(({ diagnosis }) => (diagnosis && !diagnosis.waitingHelps ? diagnosis : []));
  if (final.length === 0) return false;
  // An upgrade must bring back every node that it took down.
  if (down.length > 0) return true;
  if (final.some(({ code }) => (CAUSES[code] as Cause).everywhere)) return true;
  // The nodes that may still come get their time, so that one bad node does not keep them closed.
  if (missing.length > 0) return final.length >= missing.length;
  // With fewer known GPU nodes than wanted, more are to join.
  return known >= minNodes && done + diagnoses.length - final.length < minNodes;
}

function describeWait(
  { minNodes, gpusPerNode, sharing, plugin, provider }: Aim,
  { done, down, queued, missing = [], diagnoses }: Tally,
): Blocker {
  const findings = toFindings(diagnoses);
  const resource = describeResource(sharing);
  if (provider) {
    const waitingFor = `${plural(gpusPerNode, 'GPU')} on ${plural(minNodes, 'node')} (${done} so far), from ${provider}`;
    return {
      waitReason: 'Gpus',
      waitingFor,
      findings,
      advice: 'Check that provider. If other nodes need a device plugin, choose them with nodeSelector',
    };
  }
  if (plugin && down.length > 0) {
    const waitingFor = `the new plugin to serve ${resource} on ${few(down)} (${done} upgraded, ${queued} to go)`;
    return {
      waitReason: 'Gpus',
      waitingFor,
      findings,
      advice: `The new plugin has not confirmed its GPUs there. ${stoppedAdvice(plugin)}`,
    };
  }
  if (plugin && diagnoses.length === 0 && done === 0 && picksGpuNodes(plugin)) {
    const evidence = `no node has ${describeSelector(plugin)}`;
    findings.push(toFinding({ code: 'SelectorMismatch', evidence, waitingHelps: true }));
  }
  const each = gpusPerNode > 1 ? `${gpusPerNode} × ` : '';
  const joining = done + diagnoses.length < minNodes ? '; more nodes must join' : '';
  const lacking = missing.length > 0 && done > 0 ? `; not yet on ${few(missing)}` : joining;
  return {
    waitReason: 'Gpus',
    waitingFor: `${each}${resource} on ${plural(minNodes, 'node')} (${done} so far${lacking})`,
    findings,
    advice:
      missing.length > 0
        ? 'Fix or cordon those nodes, or set minNodes'
        : 'Check that the GPU nodes join the cluster, or lower minNodes',
  };
}

function toFailure({ plugin }: Aim, { findings = [] }: Blocker, { down }: Tally): Failure {
  const final = findings.filter(({ waitingHelps }) => !waitingHelps).slice(0, 3);
  const causes = final.map(formatFinding).join('. ');
  const message = plugin && down.length > 0 ? `${causes}. ${stoppedAdvice(plugin)}` : causes;
  return new Failure('Unhealthy', final[0]?.code ?? 'Unknown', message);
}

/** `before` is the `fault` that the last call returned. */
export function explainWait(aim: Aim, tally: Tally, before: Held, now: number) {
  const blocker = describeWait(aim, tally);
  const fault = before.observe(isOutOfReach(aim, tally) ? ['out of reach'] : [], now);
  const failure = fault.hasHeld('out of reach', CONFIRM_MS) ? toFailure(aim, blocker, tally) : undefined;
  return { fault, blocker: { ...blocker, failure, pollMs: tally.diagnoses.length > 0 ? POLL_MS : undefined } };
}
