import { defineSignal, setHandler, upsertMemo, workflowInfo } from '@temporalio/workflow';
import type { Inherited } from '../../contracts/defaults.js';
import {
  type Ancestor,
  clusterPins,
  type EarlierRun,
  type LeftOut,
  mergePins,
  type Pins,
  PINS_MEMO,
  PINS_SIGNAL,
  pinsIn,
  pinsSchema,
} from '../../contracts/pins.js';
import type { StepLink } from '../../contracts/progress.js';
import { canonical, plural } from '../../contracts/text.js';

/** Whether cron or a retry policy has started this run in place of one that had ended. */
export function isRestart(): boolean {
  const { continuedFromExecutionRunId, cronSchedule, attempt } = workflowInfo();
  return Boolean(continuedFromExecutionRunId) && (Boolean(cronSchedule) || attempt > 1);
}

function scheduleIdOf(): string | undefined {
  const pair = workflowInfo()
    .typedSearchAttributes.getAll()
    .find(({ key }) => key.name === 'TemporalScheduledById');
  return typeof pair?.value === 'string' ? pair.value : undefined;
}

/** Where a run comes from, and what it has settled. A reset changes the run id, so no command may depend on that. */
export class Origin {
  /** Tells this run, with its resets and its later histories, from every other. */
  readonly runId: string;
  readonly leftOut: LeftOut | undefined;
  pins: Pins;
  private readonly ancestors: Ancestor[];
  private earlier: EarlierRun | undefined;

  constructor(
    inherited: Inherited | undefined,
    /** False in a history of an earlier release, which must get no further commands. */
    private readonly storesPins: boolean,
  ) {
    const {
      workflowId,
      runId,
      firstExecutionRunId,
      originalExecutionRunId,
      continuedFromExecutionRunId: last,
      cronSchedule,
      attempt,
      memo,
    } = workflowInfo();
    const restarts = storesPins && isRestart();
    const isPass = attempt === 1 && Boolean(cronSchedule ?? scheduleIdOf());
    const given = restarts && isPass ? clusterPins(pinsIn(memo)) : pinsIn(memo);
    const isReset = runId !== originalExecutionRunId;
    this.runId = restarts ? `${last}-next` : (inherited?.runId ?? firstExecutionRunId);
    this.leftOut = inherited?.leftOut;
    this.ancestors = inherited?.ancestors ?? [];
    this.pins = mergePins(given, {
      lineage: cronSchedule ? this.runId : firstExecutionRunId,
      isRerun: isReset || attempt > 1 || undefined,
      isNewWork: isPass || undefined,
    });
    if (restarts) this.earlier = { workflowId, runId: last, onlyCluster: isPass };
    else if (isReset) this.earlier = { workflowId, runId: originalExecutionRunId };
    else if (given.isRerun && !given.clusterUid) this.earlier = { workflowId };
    else if (given.cronId) this.earlier = { workflowId, onlyCluster: true };
    const description = 'Internal: an activity says which cluster it has reached';
    setHandler(defineSignal<[Pins | undefined]>(PINS_SIGNAL), (pins) => this.learn(pins), { description });
  }

  get lineage(): string {
    return this.pins.lineage ?? this.runId;
  }

  /** For each of its steps. */
  get link(): Partial<StepLink> {
    const { pins, earlier, ancestors } = this;
    const scheduleId = scheduleIdOf();
    return {
      firstRunId: this.runId,
      pins,
      earlier,
      ancestors: ancestors.length > 0 ? ancestors : undefined,
      scheduleId,
    };
  }

  /** For its next history. */
  get inheritance(): Inherited {
    return { runId: this.runId, ancestors: this.ancestors, leftOut: this.leftOut };
  }

  /** The runs above one of its children. */
  get ancestorsOfChild(): Ancestor[] {
    const { workflowId, firstExecutionRunId: firstRunId } = workflowInfo();
    return [...this.ancestors, { workflowId, firstRunId }];
  }

  /** From a step. With `isWhole`, the step has ended well, and so has recalled whatever an earlier run knew. */
  learn(pins: Pins | undefined, { isWhole = false } = {}): void {
    if (isWhole) this.earlier = undefined;
    const merged = mergePins(this.pins, pinsSchema.safeParse(pins).data);
    if (canonical(merged) === canonical(this.pins)) return;
    this.pins = merged;
    if (this.storesPins) upsertMemo({ [PINS_MEMO]: merged });
  }
}

/** For the summary of a retry that took only what had failed. */
export function describeDeferred({ leftOut }: Origin, unit: string): string {
  const count = leftOut?.deferred.length;
  return count ? `. Still to do: ${plural(count, unit)}, which "slipway retry" takes` : '';
}
