// What both sweeps share: which cases run, and how their failures are told.
import { execFileSync } from 'node:child_process';
import { appendFileSync, readFileSync } from 'node:fs';
import fc from 'fast-check';
import { afterAll, describe, it } from 'vitest';
import { ROOT } from '../processes.js';

/** Each commit samples other cases, and a rerun of it the same ones. */
const seedOfCommit = () =>
  Number.parseInt(execFileSync('git', ['rev-parse', 'HEAD'], { cwd: ROOT, encoding: 'utf8' }).slice(0, 7), 16);

/** "all", or the seed of a sample of one case for each scenario. */
const CHOICE = process.env.SLIPWAY_TEST_SWEEP ?? String(seedOfCommit());
if (!/^(all|\d+)$/.test(CHOICE)) throw new Error('SLIPWAY_TEST_SWEEP must be "all" or a number');
/** Narrows "all" to the cases whose titles match. */
const ONLY = new RegExp(process.env.SLIPWAY_TEST_CASES ?? '');
/** A whole sweep takes hours. This file lists the cases that have passed, so that a later run leaves them out. */
const PASSED = CHOICE === 'all' ? process.env.SLIPWAY_TEST_PASSED : undefined;
const HOURS = 3_600_000;

/** What `check` returns for a case whose fault never struck. How often a write repeats may depend on timing. */
export const MISSED = Symbol('missed');
/** A sample gives up after this many cases that missed. */
const MOST_MISSES = 5;
/** Each commit sweeps one of the slow scenarios, which have the turns 0 to 3. */
const SLOW_TURNS = 4;

/** The cases in the order in which a sample tries them. The seed takes the kinds of fault in turn, so that a sample has them all. */
function inSampleOrder(cases, seed) {
  const faults = [...new Set(cases.map(({ fault }) => fault))];
  return Array.from({ length: MOST_MISSES }, (_, misses) => {
    const candidates = cases.filter(({ fault }) => fault === faults[(seed + misses) % faults.length]);
    return fc.sample(fc.noBias(fc.constantFrom(...candidates)), { seed: seed + misses, numRuns: 1 })[0];
  });
}

/** Runs all the cases, or with a seed, one whose fault strikes. Returns how many it tried. */
export async function runCases(name, cases, check, { seed, only = ONLY, log = console.log } = {}) {
  const labelOf = (one) => `${name}: ${one.label} (${one.nth}) ${one.fault}`;
  const matching = cases.filter((one) => only.test(labelOf(one)));
  const passed = new Set(PASSED ? readFileSync(PASSED, { encoding: 'utf8', flag: 'a+' }).split('\n') : []);
  const left = matching.filter((one) => !passed.has(labelOf(one)));
  const errors = [];
  let struck = 0;
  for (const one of seed === undefined || matching.length === 0 ? left : inSampleOrder(matching, seed)) {
    const outcome = await check(one).catch((thrown) => thrown);
    const error = outcome === MISSED ? undefined : outcome;
    log(
      `${error ? '✖' : outcome === MISSED ? 'missed' : '✓'} [${CHOICE}] ${labelOf(one)}${error ? `: ${error.message}` : ''}`,
    );
    if (error) errors.push(Object.assign(error, { message: `${labelOf(one)}: ${error.message}` }));
    else if (PASSED) appendFileSync(PASSED, `${labelOf(one)}\n`);
    if (outcome !== MISSED) struck++;
    if (struck > 0 && seed !== undefined) break;
  }
  if (errors.length > 0)
    throw errors.length === 1 ? errors[0] : new AggregateError(errors, `${errors.length} cases failed`);
  if (left.length > 0 && left.length === matching.length && struck === 0) throw new Error(`No fault struck in ${name}`);
  return matching.length;
}

/**
 * One test for each scenario. `prepare` runs the scenario undisturbed and returns its `cases`, and `check` runs one of
 * them. A sample takes one scenario in `every`, and with `takesSlow` also the slow one whose turn it is.
 */
export function describeSweep(title, scenarios, { prepare, check, every = 1, takesSlow = false }) {
  const isSample = CHOICE !== 'all';
  describe(`${title} (SLIPWAY_TEST_SWEEP=${CHOICE})`, () => {
    const isInSample = ({ slowTurn }) =>
      slowTurn === undefined || (takesSlow && slowTurn === Number(CHOICE) % SLOW_TURNS);
    const chosen = Object.entries(scenarios).filter(([, scenario]) => !isSample || isInSample(scenario));
    const stride = Math.min(every, chosen.length);
    const matched = [];
    afterAll(() => {
      if (matched.length > 0 && !matched.some(Boolean))
        throw new Error(`No case of ${title} matches SLIPWAY_TEST_CASES`);
    });
    for (const [index, [name, given]] of chosen.entries()) {
      const seed = Number(CHOICE) + index;
      if (isSample && seed % stride !== 0) continue;
      const timeout = !isSample ? 3 * HOURS : given.slowTurn === undefined ? undefined : HOURS / 3;
      it(name, { timeout }, async () => {
        const scenario = { name, workflow: name, ...given };
        const undisturbed = await prepare(scenario);
        const checkOne = (one) => check(scenario, undisturbed, one);
        matched.push(await runCases(name, undisturbed.cases, checkOne, { seed: isSample ? seed / stride : undefined }));
      });
    }
  });
}
