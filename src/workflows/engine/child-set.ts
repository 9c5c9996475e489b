import { CancellationScope, condition, defineSignal, setHandler, workflowInfo } from '@temporalio/workflow';
import type { RunEnding } from '../../contracts/fleet.js';
import { ChildRun, MOST_STARTS_AT_ONCE } from './child.js';
import { hearPauses } from './pause.js';
import { Run } from './run.js';

/** Temporal ends a run at 51,200 events. */
const LONGEST_HISTORY = 40_000;

export function needsNewHistory({ version }: Run): boolean {
  const { continueAsNewSuggested, cronSchedule, historyLength } = workflowInfo();
  // Temporal ends a cron schedule when its run continues as new.
  const mustStay = Boolean(cronSchedule) && version > 2 && historyLength < LONGEST_HISTORY;
  return continueAsNewSuggested && !mustStay;
}

/** What a parent decides. The set asks again whenever anything has changed. */
export interface Supervisor {
  /** Takes up what the last history left under way. */
  resume(): void;
  /** What to do next, if anything. */
  nextMove(): (() => void) | undefined;
  /** Whether no further child will start. */
  readonly isOver: boolean;
  /** Whether it has work of its own under way, which the end of this history would drop. */
  readonly isBusy?: boolean;
}

/** The children of a roll-out, a maintenance or a repair. It starts, follows, cancels and pauses them, over any number of histories. */
export class ChildSet<Child extends ChildRun> {
  readonly running = new Set<Child>();
  isCancelled = false;
  /** A history that has achieved nothing must not continue as new. */
  hasAdvanced = false;
  private supervisor: Supervisor | undefined;

  constructor(
    private readonly run: Run,
    /** It is carried from one history to the next. */
    private readonly state: { isPaused: boolean },
    units: 'clusters' | 'nodes',
    private readonly tellOldChildren?: (isPaused: boolean, takenUp: string[]) => void,
  ) {
    hearPauses(run, `Starts no more ${units}. Those that have started continue`, (isPaused) =>
      this.setPaused(isPaused),
    );
  }

  /** How many children may start at this moment. */
  get room(): number {
    const isHeld = this.isCancelled || this.state.isPaused || this.isHistoryFull;
    return isHeld ? 0 : MOST_STARTS_AT_ONCE - this.starting;
  }

  get isHistoryFull(): boolean {
    return needsNewHistory(this.run) && this.hasAdvanced && !this.supervisor?.isOver;
  }

  /** Handles a signal, and shows its effect. */
  on<Argument>(name: string, description: string, act: (argument: Argument | undefined) => void): void {
    const handle = (argument: Argument | undefined) => {
      act(argument);
      this.run.publish();
    };
    setHandler(defineSignal<[Argument | undefined]>(name), handle, { description });
  }

  /** Starts a child, or follows one that an earlier history started. It has no ending if a cancel came before its start. */
  add(child: Child, onEnd: (ending: RunEnding | undefined) => void): void {
    this.running.add(child);
    void child.run().then((ending) => {
      onEnd(ending);
      this.running.delete(child);
      this.hasAdvanced = true;
      this.run.publish();
    });
  }

  /** Makes the supervisor's moves until all is over, or until the history is full. A cancel reaches every child. */
  async supervise(supervisor: Supervisor): Promise<'ended' | 'historyFull'> {
    this.supervisor = supervisor;
    this.isCancelled = CancellationScope.current().consideredCancelled;
    CancellationScope.current().cancelRequested.catch(() => {
      this.isCancelled = true;
      for (const child of this.running) void CancellationScope.nonCancellable(() => child.cancel());
    });
    const hasEnded = () => this.running.size === 0 && supervisor.isOver && !supervisor.isBusy;
    const mustContinue = () => this.isHistoryFull && this.starting === 0 && !supervisor.isBusy;
    await CancellationScope.nonCancellable(async () => {
      supervisor.resume();
      while (!hasEnded()) {
        this.run.publish();
        if (mustContinue()) return;
        const move = supervisor.nextMove();
        if (move) move();
        else await condition(() => supervisor.nextMove() !== undefined || mustContinue() || hasEnded());
      }
    });
    return hasEnded() ? 'ended' : 'historyFull';
  }

  private setPaused(isPaused: boolean): void {
    this.state.isPaused = isPaused;
    if (this.run.version <= 2) return;
    for (const child of this.running) child.setPaused(isPaused);
    this.tellOldChildren?.(
      isPaused,
      [...this.running].map(({ runId }) => runId),
    );
  }

  private get starting(): number {
    return [...this.running].filter(({ isStarting }) => isStarting).length;
  }
}
