import { type Progress, stepIdOf, type StepResult } from '../../contracts/progress.js';
import { emptyReport } from '../../contracts/report.js';
import type { StepSpec } from './run.js';
import { StepRecord } from './step-record.js';

/** The records of a run's steps, in their order. */
export class StepLog {
  /** Of the steps to come, for a run that takes the same steps several times. */
  target: string | undefined;
  /** Each shows as a step only while it retries an error. */
  readonly background = new Set<StepRecord>();
  private readonly byKey = new Map<string, StepRecord>();

  get records(): StepRecord[] {
    return [...this.byKey.values()];
  }

  get steps(): Progress['steps'] {
    const retrying = [...this.background].filter(({ progress }) => progress.waitingFor);
    return [...this.records, ...retrying].map((record) => record.progress);
  }

  get conditions(): Progress['conditions'] {
    return this.records.findLast((record) => record.conditions)?.conditions;
  }

  recordOf(spec: StepSpec): StepRecord {
    const key = `${spec.activity} ${this.target}`;
    const record = this.byKey.get(key) ?? new StepRecord(stepIdOf(spec.activity), spec.title, this.target);
    this.byKey.set(key, record);
    return record;
  }

  /** The step whose current try has this token. */
  find(token: string | undefined): StepRecord | undefined {
    return token ? [...this.records, ...this.background].find((record) => record.token === token) : undefined;
  }

  complete(
    spec: StepSpec,
    { summary, skipped, attention = [], unchecked = [], conditions, counts, changes, truncated, warnings }: StepResult,
  ): void {
    const record = this.recordOf(spec);
    Object.assign(record, { attention, unchecked });
    record.end(skipped ? 'skipped' : 'completed', summary, {
      conditions,
      report: { counts, changes, truncated, warnings },
    });
    if (skipped && counts.skipped === 0) {
      const report = emptyReport();
      report.counts.skipped++;
      report.changes.push({ action: 'skipped', kind: 'Step', name: stepIdOf(spec.activity), detail: summary });
      record.add(report);
    }
  }
}
