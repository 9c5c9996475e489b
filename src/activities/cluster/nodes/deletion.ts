// Who has deleted a Node.
import { Failure } from '../../../contracts/failures.js';
import type { NodeEnding } from '../../../contracts/maintenance.js';
import { Events, nameOf, type Node } from '../../../kube/objects.js';
import type { Query } from '../../../kube/reader.js';
import type { Attempt } from '../../ops/activity.js';
import { findOwner, NEIGHBOURS } from './neighbours.js';

/** A finalizer may keep the object for minutes, but nothing brings the node back. */
export const isGone = (node: Node | undefined) => !node || node.metadata.deletionTimestamp !== undefined;

export const describeDeletion = (name: string, tool = 'someone') => `The Node is gone: ${tool} deleted ${name}`;

export const nodeGone = (name: string, tool?: string) =>
  new Failure('NotFound', 'NodeGone', describeDeletion(name, tool));

/** Names the tool behind a deletion, from what the Node showed before, or else from its Events. */
export class Deleters {
  private readonly owners = new Map<string, string>();

  constructor(private readonly attempt: Attempt) {}

  note(name: string, owner: string | undefined): void {
    if (owner) this.owners.set(name, owner);
  }

  ownerOf(name: string): string | undefined {
    return this.owners.get(name);
  }

  /** A wait may look only after the deletion, but its query meets every version of a Node. */
  watching(query: Query<Node>): Query<Node> {
    return {
      ...query,
      keep: (node) => {
        const isKept = query.keep?.(node) ?? true;
        if (isKept) this.note(nameOf(node), findOwner(node));
        return isKept;
      },
    };
  }

  async find(name: string): Promise<string | undefined> {
    if (this.owners.has(name)) return this.ownerOf(name);
    const fieldSelector = `involvedObject.kind=Node,involvedObject.name=${name}`;
    const events = await this.attempt.kube.list({ kind: Events, namespace: 'default', fieldSelector });
    const sources = events.flatMap(({ source, reportingComponent }) => source?.component ?? reportingComponent ?? []);
    return NEIGHBOURS.find(({ deletion }) => deletion?.source && sources.includes(deletion.source))?.name;
  }

  /** Puts the tool's name into the ending of a node that is gone. */
  async explain(name: string, ending: NodeEnding | undefined): Promise<NodeEnding | undefined> {
    if (ending?.outcome !== 'gone') return ending;
    return { ...ending, detail: `${(await this.find(name)) ?? 'someone'} deleted the Node` };
  }
}
