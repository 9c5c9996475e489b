// The interference sweep. It takes the crash sweep's scenarios, and checks invariants instead of the final state.
import { setTimeout as sleep } from 'node:timers/promises';
import { expect } from 'vitest';
import { ConfigMaps, DaemonSets } from '../../../src/kube/objects.js';
import { SpareWorkers } from '../faulty-workers.js';
import { until } from '../processes.js';
import { isWrite } from '../proxy.js';
import { ReplicaSets } from '../workloads.js';
import { describeSweep, MISSED } from './cases.js';
import { COMPANY } from './company.js';
import { Gate, isRival } from './gate.js';
import { BY_PEOPLE, OF_RERUNS, OF_WORKERS, ON_CORDONS, secondRun } from './interferences.js';
import { settledState, stateOf } from './state.js';
import { isOwn, labelOf, writesOf } from './writes.js';

/** A pause this long after a write is a wait. */
const WAIT_MS = 500;
/** A run that an interference has blocked is cancelled after this long. */
const BLOCKED_MS = 15_000;

function interferencesOf(scenario, { onHosts }) {
  const { rivals = [], cordons } = COMPANY[scenario.workflow];
  const twin = { workflow: scenario.workflow };
  // People and other workflows would leave real hosts in a state that no scenario undoes.
  const others = onHosts ? [twin] : [twin, ...rivals, ...(scenario.rivals ?? [])];
  const titleOf = ({ workflow, input, thenCancel }) =>
    `${input ? workflow : 'a second run'} starts${thenCancel ? ', and the first run is cancelled' : ''}`;
  return {
    ...Object.fromEntries(others.map((other) => [titleOf(other), secondRun(other)])),
    ...(!onHosts && BY_PEOPLE),
    ...(!onHosts && cordons && ON_CORDONS),
    ...OF_WORKERS,
    ...(!onHosts && OF_RERUNS),
  };
}

async function arrange(stack, scenario) {
  await (scenario.clear?.(stack) ?? stack.reset([...(scenario.kinds ?? []), ReplicaSets]));
  const input = await scenario.arrange(stack);
  stack.proxy.reset();
  return input;
}

const lookAt = async (stack, scenario, rival) => ({
  ...(await stateOf(stack, scenario, rival)),
  facts: await Promise.resolve()
    .then(() => scenario.facts?.(stack))
    .catch(() => 'unreadable'),
});

const outcomeOf = (stack, { finish = (run) => run.result() }, run) =>
  finish(run, stack).then(
    (result) => ({ result }),
    (error) => ({ error }),
  );

export async function findPoints(stack, scenario, options) {
  const run = await stack.begin(scenario.workflow, await arrange(stack, scenario));
  expect(await outcomeOf(stack, scenario, run)).not.toHaveProperty('error');
  const sent = stack.proxy.requests.filter((seen) => labelOf(seen) && seen.status < 300);
  const times = [...sent.map(({ at }) => at), Date.now()];
  const points = writesOf(sent).flatMap(({ label, nth }, index) => [
    { label: `before ${label}`, nth },
    ...(times[index + 1] - times[index] > WAIT_MS ? [{ label: `in the wait after ${label}`, nth }] : []),
  ]);
  const interferences = interferencesOf(scenario, options);
  const cases = points.flatMap((point) => Object.keys(interferences).map((fault) => ({ ...point, fault })));
  expect(cases).not.toEqual([]);
  return { cases, interferences, state: await settledState(() => lookAt(stack, scenario)) };
}

/** A roll-out names the runs that it waits for, and they say the rest. */
async function saysWhy(stack, run) {
  const { state, steps, fleet } = await run.status();
  if (state !== 'running' || steps.some(({ waitingFor }) => waitingFor)) return true;
  const [child] = fleet?.oldestRuns ?? [];
  return child !== undefined && saysWhy(stack, await stack.slipway.attach(child));
}

/** A run may be blocked for good. It must then say by what, and a cancel must end it. */
async function conclude(stack, run, outcome, mustSucceed) {
  const ended = await Promise.race([
    outcome,
    sleep(mustSucceed ? 6 * BLOCKED_MS : BLOCKED_MS, undefined, { ref: false }),
  ]);
  if (ended) return ended;
  await until(() => saysWhy(stack, run), 'the run to say what blocks it');
  await run.cancel().catch(() => {});
  return outcome;
}

/** A roll-out is the parent of every workflow that may have one. */
async function begin(stack, { workflow }, input, { needsParent }) {
  if (!needsParent || ['rollOut', 'reconcileGpuStack'].includes(workflow))
    return { run: await stack.begin(workflow, input) };
  const clusters = [{ kubeconfig: stack.kubeconfigOf(workflow) }];
  const parent = await stack.begin('rollOut', { workflow, input, clusters });
  const startOf = ({ events }) =>
    events.find((event) => event.childWorkflowExecutionStartedEventAttributes)
      ?.childWorkflowExecutionStartedEventAttributes;
  const { workflowExecution } = await until(async () => startOf(await stack.history(parent)), "the roll-out's child");
  const run = await stack.slipway.attach(workflowExecution.workflowId);
  stack.runs.push(run);
  return { run, parent };
}

/** A second run of the same workflow is new work, if it starts as the first one ends. */
function disruptedTwice({ stack, scenario, rival }) {
  if (rival?.workflow === scenario.workflow && !rival.isRepeat) return [];
  return stack.machines.filter(({ reboots = 0, commands = 0 }) => reboots > 1 || commands > 1);
}

function begunAfterStop({ stack, stoppedAt = Infinity }) {
  // A driver's command is the middle of an action, which this record begins.
  if (stack.proxy.requests.some((seen) => seen.at <= stoppedAt && isWrite(seen) && seen.body.includes('driverOf')))
    return [];
  const begins = ({ method, url, body }) =>
    url.includes('/eviction') ||
    (method !== 'DELETE' && /"unschedulable":true|"name":"slipway-(reboot|run)-/.test(body));
  return stack.proxy.requests
    .filter((seen) => labelOf(seen) && seen.at > stoppedAt && seen.status < 300 && begins(seen))
    .map(labelOf);
}

async function play(stack, scenario, interfere, point) {
  const input = await arrange(stack, scenario);
  const gate = new Gate(stack, point);
  const { run, parent } = await begin(stack, scenario, input, interfere);
  const states = [];
  const look = async () => states.push(await lookAt(stack, scenario, scene.rival?.run));
  const outcome = outcomeOf(stack, scenario, run).then(
    async (ended) => (await look(), { ...ended, states: [...states] }),
  );
  const startWorker = async (env) => (stack.worker = await stack.spares.take(env));
  const scene = {
    stack,
    scenario,
    input,
    run,
    parent,
    gate,
    outcome,
    startWorker,
    heldNodes: [],
    changedNodes: [],
    taintedByHand: [],
  };

  const isReached = await Promise.race([gate.reached.then(() => true), outcome.then(() => false)]);
  if (!isReached && point.nth === 1 && !point.label.includes('wait')) {
    const { result, error } = await outcome;
    throw new Error(`The run ended before the point: ${error?.message ?? result.summary}`);
  }
  if (isReached) {
    await look();
    scene.hasStruck = (await interfere(scene).finally(() => gate.open())) !== MISSED;
    // Either run may undo the other's work as soon as that is done.
    if (scene.rival) gate.beforeWrite = look;
  }
  const ended = await conclude(stack, run, outcome, scene.mustSucceed);
  const { rival } = scene;
  if (rival) {
    const ending = outcomeOf(stack, rival.workflow === scenario.workflow ? scenario : {}, rival.run);
    Object.assign(rival, await conclude(stack, rival.run, ending, scene.mustSucceed));
  }
  return { ...scene, ...ended };
}

async function lateWrites({ stack, run, rival, wasFrozen, wasReset }) {
  // A repeated command uses the same address.
  if (rival?.isRepeat) return [];
  const { closeTime } = await stack.client.workflow.getHandle(run.id).describe();
  // Helm is a process of its own, which a frozen worker cannot stop.
  const counts = (seen) => isWrite(seen) && !isRival(seen) && (isOwn(seen) || !wasFrozen);
  const late = stack.proxy.requests.filter((seen) => counts(seen) && seen.status < 300 && seen.at > closeTime);
  // A node's run logs its repair after the uncordon, from when a reset parent sees no more work.
  return late.map(labelOf).filter((label) => !(wasReset && label === 'PATCH configmaps/slipway-faults'));
}

async function liftedCordons({ stack, scenario, heldNodes, rival }) {
  const isHolder = rival?.result && ['drain', 'cordon'].includes(rival.workflow) && scenario.workflow !== 'uncordon';
  const nodes = await Promise.all(
    [...heldNodes, ...(isHolder ? rival.input.nodes : [])].map((name) => stack.node(name)),
  );
  return nodes.filter((node) => node && !node.spec.unschedulable).map(({ metadata }) => metadata.name);
}

async function missingConfigs({ stack: { kube } }) {
  const mounts = (await kube.list({ kind: DaemonSets })).flatMap(({ metadata: { namespace }, spec }) =>
    (spec.template.spec.volumes ?? []).flatMap(({ configMap }) =>
      configMap ? { namespace, name: configMap.name } : [],
    ),
  );
  const found = await Promise.all(mounts.map((mount) => kube.find(ConfigMaps, mount)));
  return mounts.filter((_, index) => !found[index]);
}

/** A change that comes after a run's last look cannot be seen, so a result may also be true of the state just before it. */
function wasTrue({ scenario, states, result, changedNodes, deleted }, wanted) {
  // A result that lists something as skipped claims nothing of a deleted object.
  const excused = [...changedNodes.map((name) => `Node /${name}`), result.counts.skipped > 0 && deleted];
  const isKept = ([key]) => !excused.includes(key);
  const without = (state) => Object.fromEntries(Object.entries(state).filter(isKept));
  const { isTrue } = COMPANY[scenario.workflow];
  const verdicts = states.map((state) => [isTrue(without(state), without(wanted), result)].flat());
  return verdicts[0].every((_, fact) => verdicts.some((verdict) => verdict[fact]));
}

export async function expectInvariants(stack, scenario, undisturbed, { fault, ...point }) {
  const played = await play(stack, scenario, undisturbed.interferences[fault], point);
  const { gate, result, error, rival, mustSucceed } = played;
  expect(gate.harmToOpenNodes, 'evictions from an uncordoned node, or actions on one').toEqual([]);
  expect(gate.writesElsewhere, 'writes to another cluster').toEqual([]);
  expect(disruptedTwice(played), 'nodes that were disrupted twice').toEqual([]);
  expect(begunAfterStop(played), 'work that began after a terminate').toEqual([]);
  // That scenario's end is a terminate, which the last confirmation outlasts by a moment.
  if (!scenario.finish) expect(await lateWrites(played), 'writes after the run had closed').toEqual([]);
  expect(await liftedCordons(played), 'lifted cordons that another actor holds').toEqual([]);
  if (!played.deleted) expect(await missingConfigs(played), 'mounted ConfigMaps that are gone').toEqual([]);
  for (const name of played.taintedByHand)
    if (await stack.node(name))
      expect(await stack.taintsOf(name), "the person's taint").toContain('by-hand:PreferNoSchedule');
  if (result) expect(wasTrue(played, undisturbed.state), `a false success: ${result.summary}`).toBe(true);
  for (const failure of [error, rival?.error]) {
    if (mustSucceed) expect(failure?.message, 'a needless failure').toBeUndefined();
    expect(failure?.reason, 'a bug').not.toBe('InternalError');
  }
  return played.hasStruck ? undefined : MISSED;
}

export function interferenceSweep(stack, scenarios, options = {}) {
  describeSweep('the interference sweep', scenarios, {
    every: options.every,
    async prepare(scenario) {
      stack.spares ??= new SpareWorkers(stack);
      if (!stack.worker.setCut) {
        await stack.worker.kill();
        stack.worker = await stack.spares.take();
      }
      return findPoints(stack, scenario, options);
    },
    check: (scenario, undisturbed, one) => expectInvariants(stack, scenario, undisturbed, one),
  });
}
