import { Failure } from '../../contracts/failures.js';
import { MOST_ATTENTION } from '../../contracts/report.js';
import { clip } from '../../contracts/text.js';

/** What a step leaves out although it goes on with the rest. Each attempt finds these out for itself. */
export class Gaps {
  private readonly notDone = new Set<string>();
  private readonly notChecked = new Set<string>();

  constructor(private readonly warn: (warning: string) => void) {}

  /** Work that was asked for. The step fails when it has done the rest. */
  undone(sentence: string): void {
    this.notDone.add(sentence);
    this.warn(sentence);
  }

  /** It fails a run under `strict`. */
  unchecked(sentence: string): void {
    this.notChecked.add(sentence);
    this.warn(sentence);
  }

  get uncheckedList(): string[] | undefined {
    return this.notChecked.size > 0
      ? [...this.notChecked].slice(0, MOST_ATTENTION).map((one) => clip(one, 500))
      : undefined;
  }

  /** For a dry run, which shows its whole plan first. */
  get foreseen(): string[] {
    return [...this.notDone].slice(0, MOST_ATTENTION).map((one) => clip(`A real run would fail. ${one}`, 500));
  }

  requireAllDone(summary: string): void {
    if (this.notDone.size === 0) return;
    const message = [...this.notDone].slice(0, 5).join('. ');
    throw new Failure('Unhealthy', 'WorkLeft', message.includes(summary) ? message : `${message}. ${summary}`);
  }
}
