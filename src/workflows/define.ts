import { isCancellation, TemporalFailure, upsertMemo } from '@temporalio/workflow';
import { catalogue, type Input, type ParsedInput, type Result, type WorkflowName } from '../contracts/catalogue.js';
import { toRunFailure } from '../contracts/failure-chain.js';
import { Failure } from '../contracts/failures.js';
import { PROGRESS_MEMO } from '../contracts/progress.js';
import type { Report } from '../contracts/report.js';
import { validate } from '../contracts/validate.js';
import { Run, type RunOptions, toApplicationFailure } from './run.js';

export type Workflow<Name extends WorkflowName> = (input: Input<Name>) => Promise<Result<Name>>;

export type Runbook<Name extends WorkflowName> = (
  run: Run,
  options: Omit<ParsedInput<Name>, keyof RunOptions>,
) => Promise<Omit<Result<Name>, keyof Report | 'dryRun'>>;

function close(run: Run, ...ending: Parameters<Run['end']>): void {
  run.end(...ending);
  const progress = run.progress();
  upsertMemo({ [PROGRESS_MEMO]: { ...progress, changes: progress.changes.map(({ diff, ...change }) => change) } });
}

/** Makes a workflow of a runbook, adding validation, progress and the common part of the result. */
export function defineWorkflow<Name extends WorkflowName>(name: Name, runbook: Runbook<Name>): Workflow<Name> {
  const entry = catalogue[name];

  async function workflow(given: Input<Name>): Promise<Result<Name>> {
    const run = new Run(name);
    try {
      const { cluster, dryRun, pauseOnFailure, ...options } = validate(entry.input, given) as ParsedInput<Name> &
        RunOptions;
      run.options = { cluster, dryRun, pauseOnFailure };
      const findings = await runbook(run, options);
      // Parsing keeps what activities tell only their workflows out of the public result.
      const result = entry.result.parse({ ...findings, dryRun: dryRun ?? false, ...run.report() }) as Result<Name>;
      close(run, 'completed');
      return result;
    } catch (thrown) {
      const error = thrown instanceof Failure ? toApplicationFailure(toPlain(thrown)) : thrown;
      if (isCancellation(error)) close(run, 'cancelled');
      else if (error instanceof TemporalFailure) close(run, 'failed', toRunFailure(error));
      throw error;
    }
  }

  // `executeChild(bringUp)` finds the workflow by its function's name.
  return Object.defineProperty(workflow, 'name', { value: name });
}

function toPlain({ type, reason, message }: Failure) {
  return { type, reason, message };
}
