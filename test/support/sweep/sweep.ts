import { setTimeout as sleep } from 'node:timers/promises';
import { expect } from 'vitest';
import { answer, drop, loseAnswer, swallowAnswer } from '../proxy.js';
import { describeSweep, MISSED } from './cases.js';
import { settledState, stateOf } from './state.js';
import { beyondDryRun, irreversible, labelOf, unguarded, unlogged, writesOf } from './writes.js';

const FAULTS = {
  fails: (exchange) => (exchange.forward ? answer(503, 'try again') : drop)(exchange),
  'loses its answer': loseAnswer,
  async 'is followed by kill -9'(exchange, stack, run) {
    await swallowAnswer(exchange);
    await stack.worker.kill();
    await stack.endAttempts(run);
    stack.worker = await stack.startWorker({}, stack.main);
  },
  async 'meets a cancel'({ pass }, _stack, run) {
    await run.cancel();
    // A cancel reaches the step with its next heartbeat.
    await sleep(600);
    await pass();
  },
};

/**
 * Runs a scenario from its first state, with a fault at one write or with none. A scenario has:
 * - `workflow`, unless that is its name, and `arrange`, which sets the first state and returns the input;
 * - `kinds` that it uses beyond the usual ones, and `ignore`, for objects that may differ;
 * - `facts`, for what the API does not show; `finish`, for a run that does not end by itself;
 * - `recovery`, one removal that a fault may make necessary;
 * - `afterCancel`, which checks what else a cancel must undo; and `clear`, where `Stack.reset` will not do.
 */
async function play(stack, scenario, { label, nth, fault } = {}) {
  const { workflow, finish = (run) => run.result(), afterCancel } = scenario;
  await (scenario.clear?.(stack) ?? stack.reset(scenario.kinds));
  const input = await scenario.arrange(stack);
  const look = async () => ({ ...(await stateOf(stack, scenario)), facts: await scenario.facts?.(stack) });
  const first = await stateOf(stack, scenario);
  stack.proxy.reset();
  if (!fault) {
    await stack.run(workflow, { ...input, dryRun: true });
    expect(beyondDryRun(stack.proxy.requests), 'writes in a dry run').toEqual([]);
    stack.proxy.reset();
  }

  let seenCount = 0;
  let faulting;
  const isTheWrite = (seen) => labelOf(seen) === label && ++seenCount === nth;
  const strike = (exchange) => (faulting = starting.then((run) => FAULTS[fault](exchange, stack, run)));
  const rule = stack.proxy.inject(isTheWrite, strike, fault ? 1 : 0);
  const starting = stack.begin(workflow, input);
  let result = await finish(await starting, stack).catch((error) => {
    if (error.name !== 'RunCancelledError') throw error;
  });
  await faulting?.catch((error) => {
    if (error.code !== 'ECONNRESET') throw error;
  });
  let cancelled;
  if (!result) {
    cancelled = Object.keys(await stateOf(stack, scenario)).filter((key) => !(key in first));
    await afterCancel?.(stack);
    result = await finish(await stack.begin(workflow, input), stack);
  }
  const { unchanged, skipped, ...counts } = result.counts;
  return { run: await starting, look, counts, cancelled, wasHit: rule.hits > 0, requests: [...stack.proxy.requests] };
}

export async function playUndisturbed(stack, scenario) {
  const played = await play(stack, scenario);
  const state = await settledState(played.look);
  expect(unguarded(played.requests), 'unguarded writes').toEqual([]);
  expect(unlogged(played.requests, stack.worker.stderr, played.run), "writes that the worker's log lacks").toEqual([]);
  expect(await stack.lock(), 'the lock').toBeUndefined();
  const cases = writesOf(played.requests).flatMap((write) => Object.keys(FAULTS).map((fault) => ({ ...write, fault })));
  expect(cases).not.toEqual([]);
  return { ...played, state, cases };
}

export async function expectSameEnd(stack, scenario, undisturbed, disturbance) {
  const { look, counts, cancelled, wasHit, requests } = await play(stack, scenario, disturbance);
  expect(wasHit || disturbance.nth > 1, 'the write was sent').toBe(true);
  await expect.poll(look, { timeout: 5000, interval: 300, message: 'the final state' }).toEqual(undisturbed.state);
  expect(unguarded(requests), 'unguarded writes').toEqual([]);
  if (cancelled) {
    const left = cancelled.filter((key) => !(key in undisturbed.state));
    expect(left, 'left by the cancel').toEqual([]);
  } else expect(counts, 'the counts in the result').toEqual(undisturbed.counts);
  // A host task whose result a cancel has dropped is safe to repeat, and the scenario's facts show that.
  const steps = (sent) => irreversible(sent).filter((step) => !cancelled || !step.startsWith('POST pods/slipway'));
  // Fewer will do, since a controller may be quicker at a removal.
  const allowed = [
    ...steps(undisturbed.requests),
    ...steps(requests)
      .filter((step) => scenario.recovery?.test(step))
      .slice(0, 1),
  ];
  const extra = steps(requests).filter((step) => !allowed.includes(step) || !allowed.splice(allowed.indexOf(step), 1));
  expect(extra, 'repeated irreversible steps').toEqual([]);
  return wasHit ? undefined : MISSED;
}

export function sweep(stack, scenarios) {
  describeSweep('the crash sweep', scenarios, {
    takesSlow: true,
    prepare: (scenario) => playUndisturbed(stack, scenario),
    check: (scenario, undisturbed, one) => expectSameEnd(stack, scenario, undisturbed, one),
  });
}
