// An action that another controller performs: Slipway sets a mark on the Node, and waits for the answer.
import type { Failure } from '../../../contracts/failures.js';
import type { Node, Pod } from '../../../kube/objects.js';
import type { MetadataPatch } from '../../cluster/nodes/keep-off.js';
import type { MaintenanceRecord, StateChange } from '../../cluster/nodes/state.js';
import type { Waiting } from '../../runtime/wait.js';

/** What a step has asked for. It is in the node's record, and changes in the same write as the mark. */
export type Request = NonNullable<MaintenanceRecord['request']>;

export interface Facts {
  node: Node;
  /** Those on the node. */
  pods: readonly Pod[];
  /** Nothing until this step has asked. */
  request: Request | undefined;
  now: number;
}

export type Move =
  /** Comes only when the node is ready for an action. */
  | {
      do: 'ask';
      detail: string;
      marks: Partial<MetadataPatch>;
      oldPod?: Pod | undefined;
      state?: StateChange;
      record?: Partial<MaintenanceRecord>;
    }
  | { do: 'restart'; pod: Pod }
  /** `nudge` is for a controller that looks only when a label changes. */
  | { do: 'wait'; wait: Waiting; nudge?: MetadataPatch['labels'] | undefined }
  /** The failure gets the cause from that pod's log. */
  | { do: 'fail'; failure: Failure; logOf?: Pod | undefined }
  | { do: 'finish'; summary: string; state?: StateChange };

export interface Protocol {
  /** Throws for nodes that the controller does not serve. */
  check: (nodes: readonly Node[]) => void;
  isNeeded: (node: Node) => boolean;
  /** Completes "The node …". */
  whyNotNeeded: string;
  /** Pure. */
  plan: (facts: Facts) => Move;
}
