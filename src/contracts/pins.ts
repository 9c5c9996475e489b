// What a run has settled, and what each way of running it again must keep.
import { z } from 'zod';
import { withoutUndefined } from './text.js';

/** The memo with a run's pins. A retry, a schedule and a parent also hand pins to a new run there. */
export const PINS_MEMO = 'slipwayPins';
/** From an activity to its own run, before its first write. Not for callers. */
export const PINS_SIGNAL = 'slipwayPins';

const text = z.string().optional();
const flag = z.boolean().optional();

/** These names are stored. */
export const pinsSchema = z.object({
  /** The UID of kube-system in the cluster that the run first reached, and how it reached that cluster. */
  clusterUid: text,
  server: text,
  context: text,
  /** The user named no context, so the client took the current one. */
  isContextImplied: flag,
  /** Makes a run that writes nothing find out `clusterUid` too. */
  needsUid: flag,
  /** The id of the first run of this work, before any retry. */
  lineage: text,
  /** Of a roll-out's child under cron: the first run id of all passes. */
  cronId: text,
  /** An earlier run of this lineage may have pins. */
  isRerun: flag,
  /** Of a maintenance: its series, and the digest of its action and its choice of nodes. */
  series: text,
  work: text,
  /** It continues no unfinished series, as a pass of a schedule or of cron does not. */
  isNewWork: flag,
  /** Its success is not yet that of the whole work. */
  partOf: z.enum(['rollOut', 'maintenance']).optional(),
  /** Of a purge: the UID of its Node. It is empty if there was none. */
  nodeUid: text,
});

export type Pins = z.infer<typeof pinsSchema>;

export const pinsIn = (memo: Record<string, unknown> | undefined): Pins =>
  pinsSchema.safeParse(memo?.[PINS_MEMO]).data ?? {};

export function clusterPins({ clusterUid, server, context, isContextImplied }: Pins): Pins {
  return { clusterUid, server, context, isContextImplied };
}

/** Each pin keeps the first value that it got. */
export function mergePins(first: Pins, later: Pins | undefined): Pins {
  return { ...later, ...withoutUndefined(first) };
}

/** Where an activity finds the pins of an earlier run. Without `runId` or `isLatest`, it searches the runs of its cron and, unless `onlyCluster` is set, of its lineage. */
export interface EarlierRun {
  workflowId: string;
  runId?: string | undefined;
  isLatest?: boolean;
  onlyCluster?: boolean;
}

/** A run above this one, whose end stops all new work. */
export interface Ancestor {
  workflowId: string;
  firstRunId: string;
}

/** The clusters or nodes of the whole work that a retry's input lacks. */
export interface LeftOut {
  /** They are still to do. */
  deferred: unknown[];
  done: unknown[];
}
