// A run that takes a node out of service says so on the Node, in the same write as the cordon.
import { Failure } from '../../../contracts/failures.js';
import { FIELD_MANAGER, isCordoned, nameOf, type Node } from '../../../kube/objects.js';
import type { Attempt } from '../../ops/activity.js';
import { isOpen, temporalOf } from '../../ops/other-runs.js';
import { waitUntil } from '../../runtime/wait.js';
import { nodeQuery } from './choose-nodes.js';
import { changesNothing, editNodes, type NodeEdit } from './edit-nodes.js';
import { diffMarks } from './keep-off.js';
import { hasMarkOf, isHeldBy, STATE_KEYS, type StateChange, stateOf, toPatch, writeState } from './state.js';

const POLL_MS = 1000;

/** The reason in the claim of a maintenance or a repair. */
export const MAINTENANCE = 'maintenance';

export function toCordon(node: Node, change: StateChange): NodeEdit {
  const metadata = toPatch(node, change, true);
  return {
    patch: { metadata, spec: { unschedulable: true } },
    detail: 'cordon',
    diff: [...(isCordoned(node) ? [] : ['+ spec.unschedulable: true']), ...diffMarks(node, metadata)],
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
  /** The caller's own records, which change in the same write as the claim. */
  recordOf?: (node: Node) => StateChange;
}

interface ClaimOptions extends WithRecord {
  /** The mark of a closed run whose cordon this run takes over. */
  predecessor?: string | undefined;
  /** This run changes nothing on the node, so whoever has set its cordon may still lift it afterwards. */
  isVisit?: boolean;
}

interface ReleaseOptions extends WithRecord {
  forSuccessor?: boolean;
}

/** One attempt's dealings with cordons and claims. It sets cordons, and only the gate lifts them. */
export class NodeClaims {
  private readonly run: string;
  /** The marks of runs that Temporal has shown to be closed. */
  private readonly closed = new Set<string>();
  /** The marks of runs on other Temporal servers. */
  private readonly afar = new Set<string>();

  /** `giver` is the mark of an open run that hands its nodes to this one. */
  constructor(
    private readonly attempt: Attempt,
    giver?: string,
  ) {
    this.run = attempt.run.mark;
    if (giver) this.closed.add(giver);
  }

  /** Asks Temporal about the nodes' claims. Returns the first node that another open run holds, and says who. */
  async findHeld(nodes: readonly Node[]): Promise<{ node: Node; holder: string } | undefined> {
    const { attempt } = this;
    const open = new Set<string>();
    let first: { node: Node; holder: string } | undefined;
    for (const node of nodes) {
      const claim = this.foreignClaimOn(node);
      if (!claim || open.has(claim.run)) continue;
      const { workflowId, temporal } = claim;
      const isNear = temporal === (await temporalOf(attempt));
      // Temporal runs one workflow of an id at a time.
      if (isNear && (workflowId === attempt.run.workflowId || !(await isOpen(attempt, workflowId)))) {
        this.closed.add(claim.run);
        continue;
      }
      open.add(claim.run);
      if (!isNear) this.afar.add(claim.run);
      first ??= { node, holder: this.describeHolder(node) };
    }
    return first;
  }

  /** For a node that `findHeld` has been asked about. */
  describeHolder(node: Node): string {
    const { workflowId, run = '', reason, since } = stateOf(node).claim ?? {};
    const advice = `. That run is on another Temporal server. If the run is gone, remove the node's annotation ${STATE_KEYS.claim}`;
    return `${workflowId} holds it for ${reason}, since ${since}${this.afar.has(run) ? advice : ''}`;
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
  async take(nodes: readonly Node[], reason: string, options: ClaimOptions = {}): Promise<Node[]> {
    const { recordOf, predecessor, isVisit } = options;
    const { attempt, run } = this;
    const claim = {
      workflowId: attempt.run.workflowId,
      run,
      temporal: await temporalOf(attempt),
      reason,
      since: new Date(attempt.kube.now()).toISOString().replace(/\.\d+/, ''),
    };
    const cordoned = await editNodes(attempt, nodes, (node) =>
      isCordoned(node) || hasMarkOf(node, run)
        ? undefined
        : toCordon(node, { claim, ...recordOf?.(node), cordonedBy: run }),
    );
    // A cordon that was there before is not this run's to lift.
    return writeState(attempt, cordoned, (node) => {
      if (!isCordoned(node)) return {};
      if (isHeldBy(node, run)) return recordOf?.(node) ?? {};
      this.requireFree(node);
      const { cordonedBy } = stateOf(node);
      const isOwn = cordonedBy !== undefined && [run, predecessor].includes(cordonedBy);
      return { claim, ...recordOf?.(node), ...((isOwn || !isVisit) && { cordonedBy: isOwn ? run : null }) };
    });
  }

  /** For a person who wants these nodes back: the claims of maintenances on them no longer count. */
  overrule(nodes: readonly Node[]): void {
    for (const node of nodes) {
      const { run = '', reason, workflowId } = stateOf(node).claim ?? {};
      if (reason !== MAINTENANCE) continue;
      this.closed.add(run);
      this.attempt.report.warn(`This takes ${nameOf(node)} from ${workflowId}, which leaves the node unfinished`);
    }
  }

  /** Takes this run's marks off, and leaves the cordons. With `forSuccessor`, a later run may take the cordons over. */
  async release(nodes: readonly Node[], { recordOf, forSuccessor }: ReleaseOptions = {}): Promise<void> {
    await writeState(this.attempt, nodes, (node) => {
      const { claim, cordonedBy, isCordoned } = stateOf(node);
      return {
        ...recordOf?.(node),
        ...(claim?.run === this.run && { claim: null }),
        ...(cordonedBy === this.run && !(forSuccessor && isCordoned) && { cordonedBy: null }),
      };
    });
  }

  /** For a run whose caller now relies on these cordons: no cancel may lift them. Returns the nodes as they are then. */
  keepCordons(nodes: readonly Node[]): Promise<Node[]> {
    return writeState(this.attempt, nodes, (node) => this.withoutMarks(node));
  }

  /** A cordon that no run's cancel lifts. */
  planCordon(node: Node, record?: StateChange): NodeEdit | undefined {
    const change = { ...this.withoutMarks(node), ...record };
    return isCordoned(node) && changesNothing(node, toPatch(node, change, true)) ? undefined : toCordon(node, change);
  }

  /** Whether this run set the cordon, and it is nobody else's by now. The node must come from `find`. */
  ownsCordon(node: Node): boolean {
    const isOurs = isCordoned(node) && stateOf(node).cordonedBy === this.run && !wasCordonedAgain(node);
    return isOurs && !this.foreignClaimOn(node);
  }

  /** Only the claim of another open run stays. */
  withoutMarks(node: Node): StateChange {
    return this.foreignClaimOn(node) ? { cordonedBy: null } : { cordonedBy: null, claim: null };
  }

  /** Another run has been quicker. The next attempt waits for it. */
  requireFree(node: Node): void {
    const claim = this.foreignClaimOn(node);
    if (!claim) return;
    const message = `${claim.workflowId} has just claimed ${nameOf(node)}`;
    throw new Failure('Conflict', 'NodeClaimed', message, { retry: 'untilDeadline' });
  }

  /** A claim counts only while its node is cordoned. */
  private foreignClaimOn(node: Node) {
    const claim = isCordoned(node) ? stateOf(node, 'claim').claim : undefined;
    return claim && claim.run !== this.run && !this.closed.has(claim.run) ? claim : undefined;
  }
}
