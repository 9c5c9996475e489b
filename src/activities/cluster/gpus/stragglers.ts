import { few } from '../../../contracts/text.js';
import { nameOf, type Node } from '../../../kube/objects.js';
import type { Deadline } from '../../runtime/deadline.js';
import { Held } from '../../runtime/held.js';
import { TIMINGS } from '../../runtime/timings.js';
import type { Waiting } from '../../runtime/wait.js';

const MARGIN_MS = 1000;

/** Waits for more nodes' GPUs for as long as nodes keep arriving, and never until the deadline. */
export class Stragglers {
  private arrived = 0;
  private unchanged = new Held();

  constructor(private readonly deadline: Pick<Deadline, 'remainingMs'>) {}

  /** What to wait for, or nothing once the late nodes have had their chance. */
  check(arrived: number, late: readonly Node[]): Waiting | undefined {
    this.arrived = Math.max(this.arrived, arrived);
    const count = String(this.arrived);
    this.unchanged = this.unchanged.observe([count]);
    const recheckMs = Math.min(
      this.unchanged.remainingMs(count, TIMINGS.kubeletTurnMs),
      this.deadline.remainingMs - MARGIN_MS,
    );
    if (late.length > 0 && recheckMs > 0)
      return { waitReason: 'Gpus', waitingFor: `GPUs on ${few(late.map(nameOf))}`, recheckMs };
    return undefined;
  }
}
