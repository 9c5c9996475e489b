// Who holds a node, why, and how far the work has come. No other module reads or writes these annotations.
import { z } from 'zod';
import { evictedJobs } from '../../../contracts/maintenance.js';
import { isCordoned, type Node } from '../../../kube/objects.js';
import { Attempt } from '../../ops/activity.js';
import { AnnotationRecord } from '../../ops/records.js';
import { recordOnNodes } from './edit-nodes.js';
import { MARKED, type MetadataPatch, planMarks } from './keep-off.js';
import { DRIVER_HOLD, type Scope } from './neighbours.js';

const claim = {
  workflowId: z.string(),
  /** The run's mark. */
  run: z.string(),
  /** The id of the run's Temporal namespace. */
  temporal: z.string(),
  reason: z.string(),
  since: z.string(),
};

/** How far a series has come on a node. */
const visit = {
  /** Names the whole maintenance, with its resets and retries. */
  series: z.string(),
  /** The digest of the action and the choice of nodes, by which a repeated command finds the series. */
  work: z.string().optional(),
  /** When the node was taken, or done. On the API server's clock. */
  at: z.string().optional(),
  /** The boot that a reboot ends. */
  bootId: z.string().optional(),
  /** Whether the user's command has succeeded. */
  hasRunTask: z.boolean().optional(),
  /** Whether the whole action was over when the node failed. */
  hasActed: z.boolean().optional(),
  /** The jobs that its turn has evicted, so that a retry does not evict them again. */
  evicted: evictedJobs.optional(),
  /** Whether the series has succeeded on this cluster, or also on all others of its roll-out. */
  success: z.enum(['cluster', 'whole']).optional(),
};

const earlier = { visits: z.array(z.object({ ...visit, isDone: z.boolean().optional() })) };

const maintenance = {
  workflowId: z.string(),
  ...visit,
  /** `active` is in drain, action or proof. */
  state: z.enum(['waiting', 'active', 'done', 'failed']),
  /** The mark of the node's run, until the node is done. */
  run: z.string().optional(),
  /** How many GPUs it must have again. */
  gpus: z.number().optional(),
  /** Whether that run's action has begun. */
  hasBegun: z.boolean().optional(),
  /** The id of the run that has started the user's command. */
  taskRunId: z.string().optional(),
  /** The GPU stack whose driver an action has begun to change. */
  driverOf: z.string().optional(),
  isRepair: z.boolean().optional(),
  /** A technician has the node. It is false for a critical node, which others must still wait for. */
  awaitsPerson: z.boolean().optional(),
  /** The action is a user's command or a person's work, which a monitor may take for a fault. */
  isHandsOn: z.boolean().optional(),
  /** Someone has lifted the cordon since the drain, so pods may have landed. */
  wasUncordoned: z.boolean().optional(),
  /** The step that has asked another controller for the action, and the UID of that controller's pod at the time. */
  request: z.object({ step: z.string(), oldPod: z.string().optional() }).optional(),
  /** The boot in which a GPU failed its test. */
  testFailedIn: z.string().optional(),
  /** Why it failed. It stays until the node has been proved. */
  reason: z.string().optional(),
};

const repair = {
  /** The most GPUs, before sharing, that the node has had under this layout. */
  gpus: z.number().optional(),
  layout: z.string().optional(),
  /** The most that it has had of each RDMA resource. */
  nics: z.record(z.string(), z.number()).optional(),
  /** Each with the series of its maintenance, and its time on the API server's clock. */
  attempts: z.array(z.object({ series: z.string(), at: z.string(), action: z.string() })),
  /** The evidence, while the node waits for a person. */
  handedOver: z.string().optional(),
  handedOverAt: z.string().optional(),
};

const figure = z.object({ value: z.number(), unit: z.string(), device: z.string().optional(), isOfPair: z.boolean() });

const roundResult = z.object({
  round: z.number(),
  partner: z.string().optional(),
  /** By test: that of the slowest device. */
  figures: z.record(z.string(), figure),
  /** Why the pod did not succeed. */
  error: z.string().optional(),
  /** The pod never ran, so this says nothing of the node's speed. */
  isVoid: z.boolean().optional(),
  usesTcp: z.boolean().optional(),
});

const acceptance = {
  /** Names one test with all its rounds, and the mark of its run. */
  id: z.string(),
  run: z.string(),
  isTesting: z.boolean().optional(),
  /** It is only there to be compared with. */
  isBorrowed: z.boolean().optional(),
  group: z.string(),
  rack: z.string().optional(),
  results: z.array(roundResult),
  /** When it last had a verdict. On the API server's clock. */
  at: z.string().optional(),
  /** The evidence, while the node is cordoned for its speed. */
  rejection: z.string().optional(),
  /** What it must pass to end that rejection. */
  failedTest: z.object({ name: z.string(), isOfPair: z.boolean() }).optional(),
  /** The peers' figures when it last passed. `key` is a digest of the group and the test. */
  accepted: z.object({ key: z.string(), at: z.string(), figures: z.record(z.string(), z.number()) }).optional(),
};

const driverHold = {
  workflowId: z.string().optional(),
  /** The node's turn has come, so the Operator may go ahead. It counts only while a run has the node. */
  isLifted: z.boolean().optional(),
};

export type NodeClaim = z.infer<z.ZodObject<typeof claim>>;
export type MaintenanceRecord = z.infer<z.ZodObject<typeof maintenance>>;
export type Visit = z.infer<typeof earlier.visits.element>;
export type AcceptanceRecord = z.infer<z.ZodObject<typeof acceptance>>;
export type RoundResult = z.infer<typeof roundResult>;
export type RepairRecord = z.infer<z.ZodObject<typeof repair>>;

export interface NodeState {
  isCordoned: boolean;
  /** The run that has taken the node out of service. It counts only while the node is cordoned. */
  claim: NodeClaim | undefined;
  /** The mark of the run that set the cordon, and may lift it. Whoever relies on the cordon removes the mark. */
  cordonedBy: string | undefined;
  /** What a reset or a retry must know, and why a node that failed is cordoned. */
  maintenance: MaintenanceRecord | undefined;
  /** What is left of the maintenance records that later ones have replaced. */
  earlier: { visits: Visit[] } | undefined;
  /** What repairs have learnt of the node. It outlasts Temporal's retention. */
  repair: RepairRecord | undefined;
  /** Its last test of speed. */
  acceptance: AcceptanceRecord | undefined;
  /** The GPU Operator's upgrade waits for a maintenance, also while the node is in service. */
  driverHold: z.infer<z.ZodObject<typeof driverHold>> | undefined;
}

/** The parts to write. `null` removes one. */
export type StateChange = { [Part in keyof typeof STATE_KEYS]?: NonNullable<NodeState[Part]> | null };

/** These names are stored, and other installations of Slipway read them. */
export const STATE_KEYS = {
  claim: 'slipway.dev/claim',
  cordonedBy: 'slipway.dev/cordoned-by',
  maintenance: 'slipway.dev/maintenance',
  earlier: 'slipway.dev/earlier-maintenance',
  repair: 'slipway.dev/gpu-repair',
  acceptance: 'slipway.dev/acceptance',
  driverHold: DRIVER_HOLD,
};

const RECORDS = {
  claim: new AnnotationRecord(STATE_KEYS.claim, claim),
  maintenance: new AnnotationRecord(STATE_KEYS.maintenance, maintenance),
  earlier: new AnnotationRecord(STATE_KEYS.earlier, earlier),
  repair: new AnnotationRecord(STATE_KEYS.repair, repair),
  acceptance: new AnnotationRecord(STATE_KEYS.acceptance, acceptance),
  driverHold: new AnnotationRecord(STATE_KEYS.driverHold, driverHold),
};

/** A record that this release cannot read is left out. If it is the `essential` one, that is a failure. */
export function stateOf(node: Node, essential?: keyof typeof RECORDS): NodeState {
  if (essential) RECORDS[essential].read(node);
  return {
    isCordoned: isCordoned(node),
    claim: RECORDS.claim.tryRead(node),
    cordonedBy: node.metadata.annotations?.[STATE_KEYS.cordonedBy],
    maintenance: RECORDS.maintenance.tryRead(node),
    earlier: RECORDS.earlier.tryRead(node),
    repair: RECORDS.repair.tryRead(node),
    acceptance: RECORDS.acceptance.tryRead(node),
    driverHold: RECORDS.driverHold.tryRead(node),
  };
}

/** The annotation of a record that this release cannot read. */
export function findUnreadable(node: Node): string | undefined {
  const isUnreadable = (part: 'claim' | 'maintenance') =>
    node.metadata.annotations?.[STATE_KEYS[part]] !== undefined && !RECORDS[part].tryRead(node);
  const part = (['claim', 'maintenance'] as const).find(isUnreadable);
  return part && STATE_KEYS[part];
}

export function toAnnotations({
  claim,
  cordonedBy,
  maintenance,
  earlier,
  repair,
  acceptance,
  driverHold,
}: StateChange): Record<string, string | null> {
  return {
    ...(cordonedBy !== undefined && { [STATE_KEYS.cordonedBy]: cordonedBy }),
    ...(claim !== undefined && RECORDS.claim.toPatch(claim)),
    ...(maintenance !== undefined && RECORDS.maintenance.toPatch(maintenance)),
    ...(earlier !== undefined && RECORDS.earlier.toPatch(earlier)),
    ...(repair !== undefined && RECORDS.repair.toPatch(repair)),
    ...(acceptance !== undefined && RECORDS.acceptance.toPatch(acceptance)),
    ...(driverHold !== undefined && RECORDS.driverHold.toPatch(driverHold)),
  };
}

/** The scopes of the unfinished work that these records show. */
function scopesOf({ maintenance, repair, acceptance }: StateChange): Scope[] {
  const record = maintenance?.state === 'done' ? undefined : maintenance;
  if (!record && repair?.handedOver === undefined && !acceptance?.isTesting && !acceptance?.rejection) return [];
  return record?.isHandsOn && record.state !== 'waiting' ? ['cordon', 'work', 'handsOn'] : ['cordon', 'work'];
}

/** The metadata for a change of the state, with the marks that follow from it. `cordon` is the same write's, if it has one. */
export function toPatch(node: Node, given: StateChange, cordon?: boolean): MetadataPatch {
  const before = stateOf(node);
  const { acceptance = before.acceptance } = given;
  // Whoever uncordons a slow node has accepted it as it is.
  const isAccepted = acceptance?.rejection && (cordon === false || !before.isCordoned);
  const change = isAccepted ? { ...given, acceptance: { ...acceptance, rejection: undefined } } : given;
  const { claim = before.claim, maintenance = before.maintenance, repair = before.repair } = change;
  // A claim outlasts an uncordon until its run has taken the node back, or has let it go.
  const isOut = (cordon ?? before.isCordoned) || Boolean(claim);
  // The records of a node that a person has uncordoned are of the past.
  const ofEarlierWork = before.isCordoned || before.claim ? scopesOf({ maintenance, repair, acceptance }) : [];
  // A person ends a hold by removing its label.
  const isEnded = before.driverHold && !before.driverHold.isLifted && node.metadata.labels?.[MARKED] !== 'true';
  const { driverHold = isEnded ? null : before.driverHold } = change;
  const ofCordon: Scope[] = driverHold || (isOut && (cordon || claim)) ? ['cordon'] : [];
  const { labels, annotations } = planMarks(node, {
    sets: [...(isOut ? scopesOf(change) : []), ...ofCordon],
    keeps: isOut ? ['cordon', ...ofEarlierWork] : [],
    lifts: driverHold?.isLifted && claim ? ['cordon'] : [],
    isUncordon: cordon === false,
  });
  const ofHold = isEnded && !driverHold ? { driverHold } : {};
  return { labels, annotations: { ...annotations, ...toAnnotations({ ...change, ...ofHold }) } };
}

/** Changes the state alone, by guarded writes. Returns the nodes that still exist, as they are then. */
export function writeState(
  attempt: Attempt,
  nodes: readonly Node[],
  changeOf: (node: Node) => StateChange,
): Promise<Node[]> {
  return recordOnNodes(attempt, nodes, (node) => toPatch(node, changeOf(node)));
}

/** Whether a run still has the node out of service. */
export function isHeldBy(node: Node, run: string | undefined): boolean {
  return isCordoned(node) && run !== undefined && stateOf(node).claim?.run === run;
}

export function hasMarkOf(node: Node, run: string): boolean {
  const { claim, cordonedBy } = stateOf(node);
  return claim?.run === run || cordonedBy === run;
}

export const maintenanceOf = (node: Node) => stateOf(node, 'maintenance').maintenance;

/** The record of a run that has left the node out of service. Whoever uncordons the node has accepted it as it is. */
export function unfinishedRecordOf(node: Node): MaintenanceRecord | undefined {
  const record = isCordoned(node) ? maintenanceOf(node) : undefined;
  return record?.state === 'done' ? undefined : record;
}

/** Whoever uncordons a node that was handed over has accepted it as it is. */
export function currentRepairRecord(node: Node): RepairRecord {
  const { repair, isCordoned } = stateOf(node);
  return !repair || (repair.handedOver && !isCordoned) ? { attempts: [] } : repair;
}

/** Why a node is cordoned for its speed. */
export const rejectionOf = (node: Node) => (isCordoned(node) ? stateOf(node).acceptance?.rejection : undefined);

/** From the hand-over to a technician until the node has been proved. */
export function isInManualWork(node: Node): boolean {
  const { maintenance } = stateOf(node);
  return maintenance?.state === 'active' && maintenance.awaitsPerson !== undefined;
}
