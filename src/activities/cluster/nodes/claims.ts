// A run that takes a node out of service says so on the Node, in the same write as the cordon.
import { z } from 'zod';
import { Failure } from '../../../contracts/failures.js';
import { FIELD_MANAGER, isCordoned, nameOf, type Node } from '../../../kube/objects.js';
import type { Attempt } from '../../ops/activity.js';
import { isOpen, temporalOf } from '../../ops/other-runs.js';
import { AnnotationRecord } from '../../ops/records.js';
import { waitUntil } from '../../runtime/wait.js';
import { nodeQuery } from './choose-nodes.js';
import { editNodes, type NodeEdit, recordOnNodes } from './edit-nodes.js';

/** The mark of the run that set the cordon. Only its cancel may lift the cordon. Whoever relies on it removes the mark. */
const CORDONED_BY = 'slipway.dev/cordoned-by';
const CLAIM = 'slipway.dev/claim';
const POLL_MS = 1000;

const claimRecord = new AnnotationRecord(CLAIM, {
  workflowId: z.string(),
  /** The run's mark. */
  run: z.string(),
  /** The id of the run's Temporal namespace. */
  temporal: z.string(),
  reason: z.string(),
  since: z.string(),
});

export const claimOn = (node: Node) => claimRecord.tryRead(node);
export const reasonOfClaim = (node: Node) => claimOn(node)?.reason;

const isClaimedBy = (node: Node, run: string) => claimRecord.tryRead(node)?.run === run;
const wasCordonedBy = ({ metadata }: Node, run: string) => metadata.annotations?.[CORDONED_BY] === run;

/** Whether a run still has the node out of service. */
export const isHeldBy = (node: Node, run: string) => isCordoned(node) && isClaimedBy(node, run);
export const hasMarkOf = (node: Node, run: string) => isClaimedBy(node, run) || wasCordonedBy(node, run);

function toEdit(node: Node, unschedulable: boolean, annotations: Record<string, string | null>): NodeEdit {
  return {
    patch: { metadata: { annotations }, spec: { unschedulable: unschedulable || null } },
    detail: unschedulable ? 'cordon' : 'uncordon',
    diff: isCordoned(node) === unschedulable ? [] : [`${unschedulable ? '+' : '-'} spec.unschedulable: true`],
  };
}

/** The field managers of a node's cordon. The node must come from `find`. */
export function cordonManagers({ metadata }: Node): string[] {
  return (metadata.managedFields ?? []).flatMap(({ manager = '', fieldsV1 }) => {
    const spec = (fieldsV1 as Record<string, object | undefined> | undefined)?.['f:spec'];
    return spec !== undefined && 'f:unschedulable' in spec ? manager : [];
  });
}

/** Whether someone has lifted our cordon and set one of their own. */
const wasCordonedAgain = (node: Node) => cordonManagers(node).some((manager) => manager !== FIELD_MANAGER);

interface WithRecord {
  /** The caller's own annotations, which change in the same write as the claim. */
  recordOf?: (node: Node) => Record<string, string | null>;
}

interface ClaimOptions extends WithRecord {
  /** The mark of a closed run whose cordon this run takes over. */
  predecessor?: string | undefined;
}

interface ReleaseOptions extends WithRecord {
  forSuccessor?: boolean;
}

/** One attempt's dealings with cordons and claims. Every change of a cordon goes through it. */
export class NodeClaims {
  private readonly run: string;
  /** The marks of runs that Temporal has shown to be closed. */
  private readonly closed = new Set<string>();

  constructor(private readonly attempt: Attempt) {
    this.run = attempt.run.mark;
  }

  /** Asks Temporal about the nodes' claims. Returns the first node that another open run holds, and says who. */
  async findHeld(nodes: readonly Node[]): Promise<{ node: Node; holder: string } | undefined> {
    const { attempt } = this;
    const open = new Set<string>();
    let first: { node: Node; holder: string } | undefined;
    for (const node of nodes) {
      const claim = this.foreignClaimOn(node);
      if (!claim || open.has(claim.run)) continue;
      const { workflowId, temporal, reason, since } = claim;
      const isNear = temporal === (await temporalOf(attempt));
      // Temporal runs one workflow of an id at a time.
      if (isNear && (workflowId === attempt.run.workflowId || !(await isOpen(attempt, workflowId)))) {
        this.closed.add(claim.run);
        continue;
      }
      open.add(claim.run);
      const afar = `. That run is on another Temporal server. If the run is gone, remove the node's annotation ${CLAIM}`;
      first ??= { node, holder: `${workflowId} holds it for ${reason}, since ${since}${isNear ? '' : afar}` };
    }
    return first;
  }

  /** The nodes that other open runs hold. */
  async findAllHeld(nodes: readonly Node[]): Promise<Node[]> {
    await this.findHeld(nodes);
    return nodes.filter((node) => this.foreignClaimOn(node));
  }

  /** Waits until no other run holds any of these nodes, and returns them as they are then. A dry run only warns. */
  async awaitFree(nodes: readonly Node[]): Promise<readonly Node[]> {
    const { attempt } = this;
    const held = await this.findHeld(nodes);
    if (held && attempt.dryRun) attempt.report.warn(`A real run would wait for ${nameOf(held.node)}: ${held.holder}`);
    if (!held || attempt.dryRun) return nodes;

    // Claims are waited for in the order of the names, so two runs that each got some cannot wait for each other.
    await this.release(nodes.filter((node) => nameOf(node) > nameOf(held.node) && isCordoned(node)));
    return waitUntil(attempt, { nodes: nodeQuery({ nodes: nodes.map(nameOf) }) }, async (seen) => {
      const { node, holder } = (await this.findHeld(seen.nodes)) ?? {};
      if (!node) return { done: seen.nodes };
      const advice = 'Let that run end, or cancel it';
      return { waitReason: 'NodeHeld', waitingFor: `the node ${nameOf(node)}: ${holder}`, advice, pollMs: POLL_MS };
    });
  }

  /** Cordons and claims free nodes. One that someone has uncordoned since this run took it stays uncordoned. */
  async take(nodes: readonly Node[], reason: string, { recordOf, predecessor }: ClaimOptions = {}): Promise<Node[]> {
    const { attempt, run } = this;
    const claim = claimRecord.toAnnotations({
      workflowId: attempt.run.workflowId,
      run,
      temporal: await temporalOf(attempt),
      reason,
      since: new Date(attempt.kube.now()).toISOString().replace(/\.\d+/, ''),
    });
    const cordoned = await editNodes(attempt, nodes, (node) =>
      isCordoned(node) || hasMarkOf(node, run)
        ? undefined
        : toEdit(node, true, { ...claim, ...recordOf?.(node), [CORDONED_BY]: run }),
    );
    // A cordon that was there before is not this run's to lift.
    return recordOnNodes(attempt, cordoned, (node) => {
      if (!isCordoned(node)) return {};
      if (isClaimedBy(node, run)) return recordOf?.(node) ?? {};
      this.requireFree(node);
      const isOwn = wasCordonedBy(node, run) || (predecessor !== undefined && wasCordonedBy(node, predecessor));
      return { ...claim, ...recordOf?.(node), [CORDONED_BY]: isOwn ? run : null };
    });
  }

  /** Takes this run's marks off, and leaves the cordons. With `forSuccessor`, a later run may take the cordons over. */
  async release(nodes: readonly Node[], { recordOf, forSuccessor }: ReleaseOptions = {}): Promise<void> {
    const { run } = this;
    await recordOnNodes(this.attempt, nodes, (node) => ({
      ...recordOf?.(node),
      ...(isClaimedBy(node, run) && { [CLAIM]: null }),
      ...(wasCordonedBy(node, run) && !(forSuccessor && isCordoned(node)) && { [CORDONED_BY]: null }),
    }));
  }

  /** For a run whose caller now relies on these cordons: no cancel may lift them. Returns the nodes as they are then. */
  keepCordons(nodes: readonly Node[]): Promise<Node[]> {
    return recordOnNodes(this.attempt, nodes, (node) => this.withoutMarks(node));
  }

  /** A cordon that no run's cancel lifts. */
  planCordon(node: Node, record?: Record<string, string | null>): NodeEdit | undefined {
    return record ? toEdit(node, true, { ...this.withoutMarks(node), ...record }) : this.plan(node, true);
  }

  planUncordon(node: Node): NodeEdit | undefined {
    if (!this.attempt.dryRun) this.requireFree(node);
    return this.plan(node, false);
  }

  /** After a cancel: lifts a cordon that this run set, unless it is someone else's by now. The node must come from `find`. */
  planLift(node: Node, { recordOf }: WithRecord = {}): NodeEdit | undefined {
    const isOurs = isCordoned(node) && wasCordonedBy(node, this.run) && !wasCordonedAgain(node);
    if (!isOurs || this.foreignClaimOn(node)) return undefined;
    return toEdit(node, false, { ...this.withoutMarks(node), ...recordOf?.(node) });
  }

  private plan(node: Node, unschedulable: boolean): NodeEdit | undefined {
    const annotations = this.withoutMarks(node);
    const isMarked = Object.keys(annotations).some((key) => node.metadata.annotations?.[key] !== undefined);
    return isMarked || isCordoned(node) !== unschedulable ? toEdit(node, unschedulable, annotations) : undefined;
  }

  /** Only the claim of another open run stays. */
  private withoutMarks(node: Node): Record<string, null> {
    return this.foreignClaimOn(node) ? { [CORDONED_BY]: null } : { [CORDONED_BY]: null, [CLAIM]: null };
  }

  /** A claim counts only while its node is cordoned. */
  private foreignClaimOn(node: Node) {
    const claim = isCordoned(node) ? claimRecord.read(node) : undefined;
    return claim && claim.run !== this.run && !this.closed.has(claim.run) ? claim : undefined;
  }

  /** Another run has been quicker. The next attempt waits for it. */
  private requireFree(node: Node): void {
    const claim = this.foreignClaimOn(node);
    if (!claim) return;
    const message = `${claim.workflowId} has just claimed ${nameOf(node)}`;
    throw new Failure('Conflict', 'NodeClaimed', message, { retry: 'untilDeadline' });
  }
}
