// Lets a user play jobs and faults on simulated nodes, by their labels.
import { Informer } from '../kube/informer.js';
import { nameOf, type Node, Nodes } from '../kube/objects.js';
import { KubeReader } from '../kube/reader.js';
import { KubeWriter } from '../kube/writer.js';
import type { ControlPlane } from './control-plane.js';
import { startJob } from './job.js';
import type { SimulatedKubelet } from './simulated-kubelet.js';

/** Each takes a number, and is removed once it has been played. */
const MOVES = ['demo/job', 'demo/xid', 'demo/nic'] as const;

export class Practice {
  private readonly stopping = new AbortController();
  private readonly nodes: Informer<Node>;
  private readonly watching: Promise<unknown>;
  private playing = Promise.resolve();
  private jobs = 0;

  constructor(
    private readonly plane: ControlPlane,
    private readonly kubelet: SimulatedKubelet,
    private readonly tell: (line: string) => void,
  ) {
    // A label that could not be played is still there at the node's next change.
    const onChange = () => void (this.playing = this.playing.then(() => this.playAll()).catch(() => {}));
    this.nodes = new Informer(new KubeReader(plane.session), { kind: Nodes }, onChange);
    this.watching = this.nodes.run(this.stopping.signal);
  }

  async stop(): Promise<void> {
    this.stopping.abort();
    await Promise.all([this.watching, this.playing]);
  }

  private async playAll(): Promise<void> {
    const { session } = this.plane;
    for (const seen of this.nodes.items.filter(({ metadata }) => MOVES.some((move) => metadata.labels?.[move]))) {
      const node = await new KubeReader(session).find(Nodes, seen.metadata);
      const moves = MOVES.filter((move) => node?.metadata.labels?.[move]);
      if (!node || moves.length === 0) continue;
      const labels = Object.fromEntries(moves.map((move) => [move, null]));
      await new KubeWriter(session).patch(Nodes, node.metadata, { metadata: { labels } });
      for (const move of moves) this.tell(await this.play(node, move, node.metadata.labels?.[move] ?? ''));
    }
  }

  private async play(node: Node, move: (typeof MOVES)[number], text: string): Promise<string> {
    const [name, value] = [nameOf(node), Number(text)];
    const machine = this.kubelet.machineOf(name);
    if (!machine || !/^\d+$/.test(text)) return `${move} takes a whole number, on a node of the demo`;
    switch (move) {
      case 'demo/job':
        await startJob(this.plane, `job-${++this.jobs}`, name, value);
        return `The pod job-${this.jobs} holds a GPU of ${name} for ${value} seconds`;
      case 'demo/xid':
        this.kubelet.raiseXid(name, value);
        return `A GPU of ${name} has Xid ${value}`;
      case 'demo/nic':
        machine.speed = { ...machine.speed, 'nic-all-reduce': value / 100 };
        return `A NIC of ${name} runs at ${value}% of its speed`;
    }
  }
}
