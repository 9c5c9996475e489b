import { type DaemonSet, isNodeReady, isPodReady, nameOf, type Node, type Pod } from '../../../kube/objects.js';
import { editNodes } from '../../nodes/edit.js';
import { planLabels } from '../../nodes/label-plan.js';
import type { Step } from '../../step/step.js';
import { podsByNode } from '../plugins.js';
import { TOOLKIT_LABEL } from './components.js';
import { type Lag, podsOf } from './readiness.js';

/** A pod that has been Ready this much longer than asked is settled by any node's clock. */
const CLOCK_SKEW_MS = 60_000;

export interface ToolkitScene {
  daemonSet: DaemonSet;
  nodes: readonly Node[];
  pods: readonly Pod[];
  /** Whether the node should have the toolkit. */
  isWanted: (node: Node) => boolean;
  /** Why these nodes' toolkit pods are not all Ready. */
  judge: (nodes: readonly Node[]) => Lag | undefined;
}

/**
 * The toolkit restarts containerd when it comes and when it goes. A DaemonSet would start on all nodes at once, so its
 * pods follow a node label, which this moves on one node at a time, and only while the others are well.
 */
export class ToolkitRollout {
  /** The node last changed. It holds the others back even if it stops being Ready. */
  private readonly last: { node?: string; wellSince?: number };
  private readonly readySince = new Map<string | undefined, number>();

  constructor(
    private readonly step: Step,
    private readonly stack: string,
  ) {
    this.last = step.remember('toolkit', {});
  }

  isAdmitted = ({ metadata }: Node) => metadata.labels?.[TOOLKIT_LABEL] === this.stack;

  /** Takes the next turn if it may. Returns what it waits for, or nothing when every Ready node is as wanted. */
  async advance(scene: ToolkitScene): Promise<Lag | undefined> {
    const { nodes, isWanted } = scene;
    const byName = (a: Node, b: Node) => nameOf(a).localeCompare(nameOf(b));
    // Nodes that another config has yet to leave are not ours to take.
    const isFree = ({ metadata }: Node) => metadata.labels?.[TOOLKIT_LABEL] === undefined;
    const leaving = nodes.filter((node) => this.isAdmitted(node) && !isWanted(node)).sort(byName);
    const coming = nodes.filter((node) => isWanted(node) && !this.isAdmitted(node) && isNodeReady(node)).sort(byName);
    const setLabel = (chosen: Node[]) =>
      editNodes(this.step, chosen, (node) => planLabels(node, { [TOOLKIT_LABEL]: isWanted(node) ? this.stack : null }));
    if (this.step.dryRun) return void (await setLabel([...leaving, ...coming]));

    const [next] = [...leaving, ...coming.filter(isFree)];
    const lag = this.unsettled(scene, next !== undefined, leaving.length > 0);
    if (lag) return lag;
    if (!next)
      return coming[0] && { message: `another config's toolkit to leave ${nameOf(coming[0])}`, isHopeless: false };

    // A node that is not Ready restarts nothing now, so it takes no turn.
    Object.assign(this.last, { node: isNodeReady(next) ? nameOf(next) : undefined, wellSince: undefined });
    this.step.renewDeadline();
    await setLabel([next]);
    return { message: `the toolkit to ${isWanted(next) ? 'reach' : 'leave'} ${nameOf(next)}`, isHopeless: false };
  }

  private unsettled(
    { daemonSet, nodes, pods, judge }: ToolkitScene,
    isMoreToDo: boolean,
    isLeavingNext: boolean,
  ): Lag | undefined {
    const waitFor = (message: string) => ({ message, isHopeless: false });
    const podOn = podsByNode(podsOf(daemonSet, pods));
    const last = nodes.find((node) => nameOf(node) === this.last.node);
    if (last && !isNodeReady(last)) {
      this.last.wellSince = undefined;
      return waitFor(`${nameOf(last)} to be Ready again after containerd's restart`);
    }
    const ready = nodes.filter(isNodeReady);
    const left = ready.find((node) => !this.isAdmitted(node) && podOn.has(nameOf(node)));
    if (left) return waitFor(`the toolkit to leave ${nameOf(left)}`);
    // A broken toolkit must not keep itself from being removed.
    const admitted = isLeavingNext ? [] : ready.filter(this.isAdmitted);
    const lag = judge(admitted);
    if (lag || !isMoreToDo) return lag;

    const settleMs = (daemonSet.spec.minReadySeconds ?? 0) * 1000;
    const fresh = admitted.filter((node) => this.readyForMs(podOn.get(nameOf(node)), settleMs) < settleMs).map(nameOf);
    if (last && Date.now() - (this.last.wellSince ??= Date.now()) < settleMs) fresh.push(nameOf(last));
    return fresh[0] ? waitFor(`${fresh[0]} to stay well after containerd's restart`) : undefined;
  }

  private readyForMs(pod: Pod | undefined, settleMs: number): number {
    if (!pod || !isPodReady(pod)) return 0;
    const since = pod.status?.conditions?.find(({ type }) => type === 'Ready')?.lastTransitionTime;
    if (Date.now() - Date.parse(since ?? '') > settleMs + CLOCK_SKEW_MS) return Infinity;
    const key = `${pod.metadata.uid}/${since}`;
    if (!this.readySince.has(key)) this.readySince.set(key, Date.now());
    return Date.now() - (this.readySince.get(key) ?? 0);
  }
}
