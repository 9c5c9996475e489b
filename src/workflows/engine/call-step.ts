import { type ActivityOptions, CancellationScope, proxyActivities, scheduleActivity } from '@temporalio/workflow';
import type { Activities } from '../../activities/index.js';
import { type Handover, QUIET_HEARTBEAT_TIMEOUT_MS, type StepLink } from '../../contracts/progress.js';
import { ACTIVITY_OPTIONS } from './activity-options.js';

// If it fails, the step still hears of the cancel at its next heartbeat.
const { slipwayCancelIdleSteps } = proxyActivities<Activities>({
  startToCloseTimeout: '5s',
  scheduleToCloseTimeout: '30s',
  retry: { initialInterval: '200ms' },
  summary: 'Cancel the step that waits',
});

export type CallOptions = Pick<ActivityOptions, 'summary' | 'cancellationType'>;

const isHandover = (result: object): result is Handover => 'handover' in result;

/** A quiet step would hear of a cancel only at its next heartbeat, so the workflow completes the cancel for it. */
function withPromptCancel<T>(quiet: Promise<T>): Promise<T> {
  const scope = CancellationScope.current();
  let isRunning = !scope.consideredCancelled;
  scope.cancelRequested.catch(async () => {
    if (isRunning && scope.consideredCancelled)
      await CancellationScope.nonCancellable(slipwayCancelIdleSteps).catch(() => {});
  });
  return quiet.finally(() => (isRunning = false));
}

/**
 * Runs a step's activity. An activity's heartbeat timeout is fixed, so one that has waited long hands its saved state
 * over to a second activity with a long timeout. At the first change, that one hands it back.
 */
export async function callStep<Result extends object>(
  activity: string,
  input: object,
  link: StepLink,
  own: CallOptions,
): Promise<Result> {
  for (let handovers = 0, carried: object | undefined; ; handovers++) {
    const isQuiet = handovers % 2 === 1;
    const options = { ...ACTIVITY_OPTIONS, ...own, ...(isQuiet && { heartbeatTimeout: QUIET_HEARTBEAT_TIMEOUT_MS }) };
    const running = scheduleActivity<Result | Handover>(
      activity,
      [input, { ...link, activity, carried, handovers }],
      options,
    );
    const awaitsCancel = options.cancellationType === ACTIVITY_OPTIONS.cancellationType;
    const result = await (isQuiet && awaitsCancel ? withPromptCancel(running) : running);
    if (!isHandover(result)) return result;
    carried = result.handover;
  }
}
