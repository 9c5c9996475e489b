// The signals `pause` and `resume`.
import {
  CancellationScope,
  condition,
  defineSignal,
  proxyActivities,
  setHandler,
  workflowInfo,
} from '@temporalio/workflow';
import type { Activities } from '../../activities/index.js';
import type { Run } from './run.js';

const AWAIT_RESUME = { activity: 'awaitResume', title: 'Wait for the end of the pause' };
const FIRST_CHECK_MS = 5000;
const LAST_CHECK_MS = 30 * 60_000;

const { slipwayPauseChildren } = proxyActivities<Activities>({
  startToCloseTimeout: '1m',
  retry: { maximumInterval: '5s' },
  summary: 'Tell the children from before the reset',
});

/** Replaces the run's handlers of both signals. */
export function hearPauses(run: Run, description: string, onChange: (isPaused: boolean) => void = () => {}): void {
  function set(isPaused: boolean): void {
    run.isPaused = isPaused;
    onChange(isPaused);
    run.publish();
  }
  const hearResumes = () => setHandler(defineSignal('resume'), () => set(false), { description: 'Ends a pause' });
  function onPause(): void {
    set(true);
    // The SDK keeps the order of early signals only among those that have a handler.
    if (run.version > 2) hearResumes();
  }
  setHandler(defineSignal('pause'), onPause, { description });
  hearResumes();
}

/** No signal comes from a run above that was terminated. So `checkWanted` runs now and then, and cancels an orphan. */
export async function awaitResume(run: Run, checkWanted: () => Promise<unknown>): Promise<void> {
  const waitingFor = `the signal resume, from the run above ${workflowInfo().workflowId}`;
  await run.wait(AWAIT_RESUME, { waitReason: 'Person', waitingFor }, async () => {
    for (let ms = FIRST_CHECK_MS; !(await condition(() => !run.isPaused, ms)); ms = Math.min(2 * ms, LAST_CHECK_MS))
      await checkWanted();
  });
}

/** After a reset, a run has children that it has not taken up yet. Returns the function that tells those, in order. */
export function pausesForOldChildren(run: Run, workflow: string): (isPaused: boolean, takenUp: string[]) => void {
  let last = Promise.resolve();
  return (isPaused, takenUp) => {
    // No command may depend on a reset, so the activity decides.
    const order = { isPaused, workflow, takenUp, isRerun: Boolean(run.origin.pins.isRerun) };
    last = last.then(() => CancellationScope.nonCancellable(() => slipwayPauseChildren(order)));
  };
}
