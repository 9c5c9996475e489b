import { isNodeReady, type Node, Nodes } from '../../../kube/objects.js';
import { type Part, TOOLKIT_LABEL, UNSETTLED } from '../../cluster/gpus/stack/components.js';
import { UPGRADE_TAINT } from '../../cluster/gpus/stack/driver-modules.js';
import { editNodes, type NodeEdit } from '../../cluster/nodes/edit-nodes.js';
import { planLabels } from '../../cluster/nodes/label-plan.js';
import { planTaints } from '../../cluster/nodes/taint-plan.js';
import type { Attempt } from '../../ops/activity.js';
import { NodeTurns } from '../../ops/node-by-node.js';
import { ToolkitLock } from './toolkit-lock.js';

/** What the stack's decisions ask for on nodes and surplus objects. */
export type StackAction =
  /** Sets a node label to the config's name on exactly the wanted nodes, and leaves those of other configs. */
  | { type: 'keepLabel'; label: string; nodes: readonly Node[]; isWanted: (node: Node) => boolean }
  | { type: 'setLabels'; nodes: readonly Node[]; labelsFor: (node: Node) => Record<string, string | null> }
  | { type: 'removeUpgradeTaint'; nodes: readonly Node[] }
  /** Takes the toolkit's label off every node, if the server too lacks the toolkit's DaemonSet. */
  | { type: 'unlabelIfAbsent'; part: Part }
  | { type: 'trackToolkit'; window: Node[] }
  | { type: 'moveToolkit'; nodes: Node[]; isWanted: (node: Node) => boolean }
  | { type: 'markSettled'; node: Node }
  /** Refuses while pods use the GPUs. */
  | { type: 'checkUnused' }
  | { type: 'deletePart'; part: Part };

export const movesToolkit = (actions: readonly StackAction[]) => actions.some(({ type }) => type === 'moveToolkit');

/** Only the nodes that change are in the report. */
export function setLabels(
  attempt: Attempt,
  nodes: readonly Node[],
  labelsFor: (node: Node) => Record<string, string | null>,
): Promise<Node[]> {
  const plan = (node: Node) => planLabels(node, labelsFor(node));
  return editNodes(attempt, nodes.filter(plan), plan);
}

export function setUpgradeTaint(attempt: Attempt, nodes: readonly Node[], isWanted: boolean): Promise<Node[]> {
  return editNodes(attempt, nodes, (node) => planTaints(node, { [isWanted ? 'add' : 'remove']: [UPGRADE_TAINT] }));
}

/** Carries out one config's actions, in their order. */
export class StackActor {
  readonly lock: ToolkitLock;
  private readonly turns: NodeTurns;

  constructor(
    private readonly attempt: Attempt,
    private readonly stack: string,
    private readonly checkUnused: () => Promise<void>,
  ) {
    this.lock = new ToolkitLock(attempt);
    this.turns = new NodeTurns(attempt, 'the toolkit');
  }

  async act(actions: readonly StackAction[]): Promise<void> {
    // A GPU pod may have started during the wait for the lock.
    if (movesToolkit(actions) && (await this.lock.take())) await this.checkUnused();
    for (const action of actions) await this.take(action);
  }

  private async take(action: StackAction): Promise<unknown> {
    const { kube, writer, deadline } = this.attempt;
    switch (action.type) {
      case 'keepLabel':
        return this.keepLabel(action.label, action.nodes, action.isWanted);
      case 'setLabels':
        return setLabels(this.attempt, action.nodes, action.labelsFor);
      case 'removeUpgradeTaint':
        return setUpgradeTaint(this.attempt, action.nodes, false);
      case 'unlabelIfAbsent':
        if (await kube.find(action.part.kind, action.part.object.metadata)) return;
        return this.keepLabel(TOOLKIT_LABEL, await kube.list({ kind: Nodes }), () => false);
      case 'trackToolkit':
        return this.turns.update(action.window);
      case 'moveToolkit':
        return editNodes(this.attempt, action.nodes, (node) => this.planMove(node, action.isWanted(node)));
      case 'markSettled': {
        const patch = { metadata: { annotations: { [UNSETTLED]: null } } };
        await writer.bookkeep('record', (client) => client.patch(Nodes, action.node.metadata, patch));
        // Other runs get a turn between two nodes.
        return this.lock.release();
      }
      case 'checkUnused':
        return this.checkUnused();
      case 'deletePart':
        await writer.delete(action.part.kind, [action.part.object]);
        return deadline.renew();
    }
  }

  private keepLabel(label: string, nodes: readonly Node[], isWanted: (node: Node) => boolean): Promise<Node[]> {
    return setLabels(this.attempt, nodes, (node) => {
      const holder = node.metadata.labels?.[label] ?? this.stack;
      return holder === this.stack ? { [label]: isWanted(node) ? this.stack : null } : {};
    });
  }

  /** The mark goes on in the same write as the label, so that every later attempt and run is held back by it too. */
  private planMove(node: Node, isWanted: boolean): NodeEdit | undefined {
    const edit = planLabels(node, { [TOOLKIT_LABEL]: isWanted ? this.stack : null });
    // A node that is not Ready restarts nothing now.
    const annotations = { [UNSETTLED]: isNodeReady(node) ? this.stack : null };
    return edit && { ...edit, patch: { metadata: { ...edit.patch.metadata, annotations } } };
  }
}
