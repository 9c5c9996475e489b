import { isCancellation, TemporalFailure, workflowInfo } from '@temporalio/workflow';
import type { z } from 'zod';
import {
  catalogue,
  type Entry,
  type Input,
  type ParsedInput,
  type Result,
  type WorkflowName,
} from '../../contracts/catalogue.js';
import { type Inherited, withDefaultsOf } from '../../contracts/defaults.js';
import { detailsOf, toRunFailure } from '../../contracts/failure-chain.js';
import { Failure } from '../../contracts/failures.js';
import { type Delivery, isNoticeId } from '../../contracts/notices.js';
import { MOST_ATTENTION, type Report } from '../../contracts/report.js';
import { clip } from '../../contracts/text.js';
import { validate } from '../../contracts/validate.js';
import { withFullTimeZones } from '../../contracts/window.js';
import { slipwayNotify } from './notify.js';
import { isRestart } from './origin.js';
import { DELIVERS_NOTICES } from './registry.js';
import { Run, type RunOptions, toApplicationFailure } from './run.js';

export type Workflow<Name extends WorkflowName> = (input: Input<Name>) => Promise<Result<Name>>;

type FindingsOf<Whole> = Promise<
  Omit<Whole, keyof Report | 'dryRun' | 'attention'> & { attention?: string[] | undefined }
>;
type Findings<Name extends WorkflowName> = FindingsOf<Result<Name>>;

/** The steps of a workflow on one cluster. Another workflow may take them as part of its own run. */
export type Runbook<Name extends WorkflowName> = (
  run: Run,
  options: Omit<ParsedInput<Name>, keyof RunOptions>,
) => Findings<Name>;

/** Adds validation, progress and the common part of the result. `carried` is from a history that continued as new. */
export function defineRun<Parsed extends { strict?: boolean | undefined }, Whole>(
  name: string,
  entry: { input: z.ZodType<Parsed>; result: z.ZodType<Whole> },
  body: (run: Run, input: Parsed, carried: unknown) => FindingsOf<Whole>,
): (input: unknown) => Promise<Whole> {
  async function workflow(given: unknown, carried?: unknown, inherited?: Inherited): Promise<Whole> {
    if (isNoticeId(workflowInfo().workflowId)) return slipwayNotify(given as Delivery) as Promise<Whole>;
    const run = new Run(name, inherited);
    try {
      // A schedule may be from an earlier release too.
      const mayBeStored = run.hasFormerDefaults || run.origin.pins.isNewWork;
      const input = validate(withDefaultsOf(run.defaults, entry.input), mayBeStored ? withFullTimeZones(given) : given);
      const findings = await body(run, input, run.version > 2 && isRestart() ? undefined : carried);
      const attention = [...new Set([...run.attention(), ...(findings.attention ?? [])])].slice(0, MOST_ATTENTION);
      if (input.strict && attention.length > 0) {
        const message = `Needs attention, and strict is set: ${attention.join('. ')}`;
        throw new Failure('Unhealthy', 'NeedsAttention', clip(message, 1800));
      }
      const unchecked = [...new Set([...run.unchecked(), ...uncheckedIn(findings)])].slice(0, MOST_ATTENTION);
      if (input.strict && unchecked.length > 0 && !run.hasFormerDefaults) {
        const message = `Not everything was checked, and strict is set: ${unchecked.join('. ')}`;
        throw new Failure('Unhealthy', 'NotChecked', clip(message, 1800));
      }
      await run.onSuccess?.();
      // Parsing keeps what activities tell only their workflows out of the public result.
      const result = entry.result.parse({
        ...findings,
        attention,
        unchecked: unchecked.length > 0 ? unchecked : undefined,
        dryRun: run.options.dryRun ?? false,
        ...run.report(),
      });
      return { ...result, ...(await run.end('completed', { attention })) };
    } catch (thrown) {
      const error = thrown instanceof Failure ? toApplicationFailure(toPlain(thrown)) : thrown;
      if (isCancellation(error)) await run.end('cancelled');
      else if (error instanceof TemporalFailure)
        Object.assign(detailsOf(error), await run.end('failed', { failure: toRunFailure(error) }));
      throw error;
    }
  }

  // `executeChild(bringUp)` finds the workflow by its function's name.
  return Object.defineProperties(workflow, { name: { value: name }, [DELIVERS_NOTICES]: { value: true } });
}

/** A workflow of the catalogue. */
export function defineEntry<Name extends WorkflowName>(
  name: Name,
  body: (run: Run, input: ParsedInput<Name>, carried: unknown) => Findings<Name>,
): Workflow<Name> {
  const { input, result }: Entry = catalogue[name];
  const entry = { input: input as z.ZodType<ParsedInput<Name>>, result: result as z.ZodType<Result<Name>> };
  return defineRun(name, entry, body);
}

export function defineWorkflow<Name extends WorkflowName>(name: Name, runbook: Runbook<Name>): Workflow<Name> {
  return defineEntry(name, (run, input) => {
    const { cluster, dryRun, pauseOnFailure, strict, ...options } = input as ParsedInput<Name> & RunOptions;
    run.options = { cluster, dryRun, pauseOnFailure };
    return runbook(run, options);
  });
}

const uncheckedIn = (findings: object) => (findings as { unchecked?: string[] }).unchecked ?? [];

function toPlain({ type, reason, message }: Failure) {
  return { type, reason, message };
}
