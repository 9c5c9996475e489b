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

export async function awaitResume(run: Run): Promise<void> {
  if (!run.isPaused) return;
  const waitingFor = `the signal resume, from the run above ${workflowInfo().workflowId}`;
  await run.wait(AWAIT_RESUME, { waitReason: 'Person', waitingFor }, () => condition(() => !run.isPaused));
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
