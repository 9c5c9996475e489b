// A cluster's faults and repairs. They are not on the Nodes, since a vendor asks about the node that was replaced.
import { z } from 'zod';
import { formatTime, toMs } from '../../../../contracts/duration.js';
import { Failure } from '../../../../contracts/failures.js';
import { FAULT_OUTCOMES, KEPT_FOR } from '../../../../contracts/fault-report.js';
import { ConfigMaps } from '../../../../kube/objects.js';
import type { Attempt } from '../../../ops/activity.js';
import { ConfigMapRecord, jsonText, RECORD_NAMES } from '../../../ops/records.js';

/** Times are on the API server's clock. */
const entry = z.object({
  node: z.string(),
  /** Of the Node, to tell one that was registered anew. */
  uid: z.string(),
  since: z.string(),
  evidence: z.string(),
  gpu: z.string().optional(),
  serial: z.string().optional(),
  /** How many GPUs the node has. */
  gpus: z.number(),
  actions: z.array(z.string()),
  outcome: z.enum(FAULT_OUTCOMES),
  /** When an action last failed to cure it. */
  notCuredAt: z.string().optional(),
  /** When the Node was deleted, while a person had it. It may be registered again. */
  goneAt: z.string().optional(),
  until: z.string().optional(),
});

export type Fault = z.infer<typeof entry>;

const ADDRESS = { namespace: 'kube-system', name: RECORD_NAMES.faults };
const RECORD = new ConfigMapRecord({ faults: jsonText(z.array(entry)) });
/** A ConfigMap holds 1 MiB. */
const MOST_BYTES = 900_000;
const STOPPED_MS = toMs('24h');

export const isOpen = ({ until }: Fault) => until === undefined;

export const endOf = ({ until, goneAt }: Fault, now: number) => Date.parse(until ?? goneAt ?? '') || now;

/** If the log is full, the faults that ended first go first. Pure. */
export function prune(faults: readonly Fault[], now: number): Fault[] {
  let bytes = 0;
  const fits = (fault: Fault) => (bytes += Buffer.byteLength(JSON.stringify(fault)) + 1) <= MOST_BYTES;
  const kept = new Set(
    faults
      .toSorted((a, b) => endOf(b, now) - endOf(a, now))
      .filter((one) => now - endOf(one, now) <= toMs(KEPT_FOR) && fits(one)),
  );
  return faults.filter((one) => kept.has(one));
}

/** The brake: the last two nodes that got an action were not cured, and neither has returned. Pure. */
export function findStop(faults: readonly Fault[], now: number): { nodes: string[]; why: string } | undefined {
  const verdictAt = ({ outcome, until, notCuredAt }: Fault) =>
    Date.parse((outcome === 'repaired' ? until : notCuredAt) ?? '');
  const lastTwo = faults
    .filter((one) => verdictAt(one) > 0)
    .toSorted((a, b) => verdictAt(a) - verdictAt(b))
    .slice(-2);
  const [, last] = lastTwo;
  if (!last || !lastTwo.every(isOpen) || now >= verdictAt(last) + STOPPED_MS) return undefined;
  const nodes = lastTwo.map(({ node }) => node);
  const why = `repairs are stopped until ${formatTime(verdictAt(last) + STOPPED_MS)}, because they did not cure ${nodes.join(' and ')}. Return one of those, or name this node in nodes`;
  return { nodes, why };
}

export async function readFaults({ kube }: Pick<Attempt, 'kube'>): Promise<Fault[]> {
  const live = await kube.find(ConfigMaps, ADDRESS);
  return live ? RECORD.read(live).faults : [];
}

/** A log that may not be read or written must not keep a faulty node from its cordon. */
export async function unlessRefused<T>(attempt: Attempt, work: () => Promise<T>): Promise<T | undefined> {
  // A run of an earlier release may lack the permission.
  if (attempt.hasFormerDefaults) return undefined;
  try {
    return await work();
  } catch (error) {
    if (!(error instanceof Failure) || !['Forbidden', 'UnknownRecord'].includes(error.reason)) throw error;
    attempt.gaps.unchecked(`Cannot keep the log of faults, so the brake on failed repairs is off: ${error.message}`);
    return undefined;
  }
}

export async function updateFaults(attempt: Attempt, change: (faults: Fault[]) => Fault[]): Promise<void> {
  await unlessRefused(attempt, () =>
    RECORD.update(attempt, ADDRESS, 'patch', (before) => ({
      faults: prune(change(before?.faults ?? []), attempt.kube.now()),
    })),
  );
}

/** Changes the open faults of these nodes, if there are any. */
export async function amendFaults(
  attempt: Attempt,
  nodes: readonly string[],
  change: (fault: Fault, now: string) => Partial<Fault>,
): Promise<void> {
  const isMeant = (fault: Fault) => isOpen(fault) && nodes.includes(fault.node);
  if (!(await unlessRefused(attempt, () => readFaults(attempt)))?.some(isMeant)) return;
  const now = new Date(attempt.kube.now()).toISOString();
  await updateFaults(attempt, (faults) => faults.map((one) => (isMeant(one) ? { ...one, ...change(one, now) } : one)));
}
