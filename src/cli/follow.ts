import { type Run, RunCancelledError, RunFailedError, type RunStatus } from '../client.js';
import type { Result, WorkflowName } from '../contracts/catalogue.js';
import { formatAcceptance } from './acceptance.js';
import { EXIT, reportError } from './exit.js';
import { formatFaultReport, reportIn } from './fault-report.js';
import { isTerminal, type Layout, type OutputFlags, paint, print, printData, say } from './output.js';
import { formatAdvice, formatReport, formatResult, formatRows } from './results.js';
import { LiveView, LogView, type View } from './views.js';

export interface FollowOptions extends OutputFlags {
  /** Whether this process is the run's only worker, so that nobody would carry on after a detach. */
  servesItself?: boolean;
  /** Ctrl-C then never cancels. */
  onlyWatches?: boolean;
  /** For `cancel`, which has then done its job. */
  expectsCancel?: boolean;
  layout?: Layout | undefined;
  /** A look at a whole fleet. A cluster that fails must not hide the others. */
  isReport?: boolean;
  /** For the commands that its result offers. */
  clusterFlags?: string;
  view?: View;
}

export function announce(run: Run, verb: string): void {
  say(`${verb} ${paint('bold', run.id)}\n${paint('dim', run.url)}`);
}

export function createView(): View {
  return isTerminal() ? new LiveView() : new LogView();
}

/** Resolves with an exit code when a signal means "leave now". */
function onSignals(
  run: Run,
  view: View,
  { servesItself, onlyWatches }: FollowOptions,
): { left: Promise<number>; stop: () => void } {
  let leave: (code: number) => void = () => {};
  const left = new Promise<number>((resolve) => (leave = resolve));
  let hasCancelled = false;

  function handle(signal: NodeJS.Signals): void {
    if (signal === 'SIGINT' && servesItself && !onlyWatches && !hasCancelled) {
      hasCancelled = true;
      view.note('Cancelling the run, and cleaning up. To leave without waiting, press Ctrl-C again');
      return void run.cancel().catch(() => view.note('The cancel request did not reach Temporal'));
    }
    const next = servesItself
      ? 'The run has no Temporal worker now. To resume the run, repeat the same command'
      : `The run continues, and is not cancelled. Follow it with "slipway watch ${run.id}", or stop it with "slipway cancel ${run.id}"`;
    view.note(`Detached. ${next}`);
    leave(signal === 'SIGINT' ? EXIT.cancelled : EXIT.terminated);
  }

  process.on('SIGINT', handle).on('SIGTERM', handle);
  return { left, stop: () => void process.off('SIGINT', handle).off('SIGTERM', handle) };
}

async function conclude(
  run: Run,
  last: RunStatus | undefined,
  { output, layout, expectsCancel, isReport, clusterFlags }: FollowOptions,
): Promise<number> {
  try {
    const result = (await run.result()) as Result<WorkflowName>;
    const report = layout && reportIn(result);
    if (output) printData(output, result);
    else if (report) print(formatFaultReport(report, layout));
    else print(formatResult(result, clusterFlags));
    if (report && !output) for (const warning of result.warnings) say(`Warning: ${warning}`);
    return EXIT.done;
  } catch (error) {
    const { rows, faultReport } = last?.fleet ?? {};
    const tables = [faultReport && formatFaultReport(faultReport, layout), !layout && formatRows(rows)];
    const printsTables = (isReport || layout) && !output;
    if (printsTables) print(tables.filter(Boolean).join('\n'));
    const soFar = last && [!printsTables && formatRows(rows), formatReport(last)].filter(Boolean).join('\n');
    if (soFar) say(`Before the run ended:\n${soFar}`);
    if (last?.acceptance) say(formatAcceptance(last.acceptance));
    if (error instanceof RunFailedError && last) say(formatAdvice(error, last.workflow));
    if (!(error instanceof RunCancelledError)) return reportError(error, output, { progress: last });
    say(error.message);
    if (output) printData(output, { cancelled: true, progress: last });
    return expectsCancel ? EXIT.done : EXIT.cancelled;
  }
}

/** Shows a run until it ends, prints its result, and returns the exit code. */
export async function follow(run: Run, options: FollowOptions): Promise<number> {
  const { view = createView() } = options;
  const signals = onSignals(run, view, options);
  let last: RunStatus | undefined;
  async function show(): Promise<void> {
    for await (last of run.progress()) view.update(last);
  }
  try {
    const leftWith = await Promise.race([signals.left, show()]).finally(() => view.close());
    return leftWith ?? (await conclude(run, last, options));
  } finally {
    signals.stop();
  }
}
