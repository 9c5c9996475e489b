import { uuid4 } from '@temporalio/workflow';
import { acceptFindings, ENOUGH_PEERS, type SpeedSettings, TEST_DEFAULTS } from '../contracts/acceptance.js';
import type { ParsedInput } from '../contracts/catalogue.js';
import { clip, few } from '../contracts/text.js';
import { defineWorkflow } from './engine/define.js';
import { REMOVE_TASK_PODS } from './engine/leftovers.js';
import type { OptionsOf, Run } from './engine/run.js';

const TAKE = { activity: 'slipwayTakeNodesToTest', title: 'Cordon the idle nodes' } as const;
const ROUND = { activity: 'slipwayRunRound', title: 'Test each node alone and in a pair' } as const;
export const JUDGE = { activity: 'slipwayConcludeAcceptance', title: 'Compare the nodes with their peers' } as const;
const END = { activity: 'slipwayEndAcceptance', title: 'Give the nodes back' } as const;

type Choice = Omit<OptionsOf<'slipwayTakeNodesToTest'>, keyof SpeedSettings | 'id'>;
type Consequences = Pick<OptionsOf<'slipwayConcludeAcceptance'>, 'taints' | 'brake'>;

const NO_FINDINGS = { rounds: 0, tests: [], slowRacks: [], refusals: [], refusedMarks: [], doubts: [] };

/** A step that fails gives the nodes back before the run pauses. So a retry begins the whole test again. */
async function testSpeed(run: Run, settings: SpeedSettings, choice: Choice, consequences: Consequences = {}) {
  for (;;) {
    const test = { ...settings, id: uuid4() };
    async function giveBack(): Promise<void> {
      if (!run.owesCleanUp) return;
      await run.cleanUp(REMOVE_TASK_PODS, { namespace: settings.test?.namespace ?? TEST_DEFAULTS.namespace });
      await run.cleanUp(END, { id: test.id });
    }
    let abandoned: Promise<void> | undefined;
    const abandon = () => (abandoned = giveBack());

    const { count, untested, summary } = await run.step(TAKE, { ...test, ...choice }, giveBack);
    if (run.options.dryRun) return { ...NO_FINDINGS, summary, nodes: untested };
    for (let round = 1, needsMore = count > 0; needsMore && !abandoned; round++)
      ({ needsMore } = await run.on(`round ${round}`, () => run.step(ROUND, { ...test, round }, abandon)));
    const toJudge = { ...test, count, untested, reopens: choice.reopens, ...consequences };
    const result = abandoned ? undefined : await run.step(JUDGE, toJudge, abandon);
    if (!result || abandoned) continue;
    run.acceptance = acceptFindings.parse(result);
    return result;
  }
}

export const toRejection = (sentences: string[]) =>
  ({ type: 'Unhealthy', reason: 'NodesRejected', message: clip(sentences.join('. '), 1800) }) as const;

export const acceptNodes = defineWorkflow('acceptNodes', async (run, { nodes, nodeSelector, taints, ...settings }) => {
  for (;;) {
    const result = await testSpeed(run, settings, { nodes, nodeSelector, reopens: true }, { taints });
    const causes = [...result.refusals, ...result.doubts];
    const untested = run.options.dryRun ? result.nodes.map(({ name, verdict }) => `${name} (${verdict})`) : [];
    if (untested.length > 0)
      return { ...result, attention: [`A real run would fail. It cannot test ${few(untested)}`] };
    if (causes.length === 0) return result;
    await run.failUnlessRetried(JUDGE, toRejection([result.summary, ...causes]));
  }
});

/** The gate's test. A node that nothing could be compared with passes, and needs attention. */
export async function proveSpeed(run: Run, settings: SpeedSettings, choice: Choice) {
  const { refusals, refusedMarks, doubts, ...result } = await testSpeed(run, settings, { ...choice, borrows: true });
  return {
    result,
    failure: refusals.length > 0 ? toRejection([result.summary, ...refusals]) : undefined,
    attention: doubts.map((doubt) => `Its speed was not proved. ${doubt}`),
    /** Takes the marks of the nodes that have passed their GPU test. */
    narrow: (marks: string[]) => marks.filter((mark) => !(refusedMarks as string[]).includes(mark)),
  };
}

type Section = Exclude<ParsedInput<'maintainCluster'>['acceptance'], false | undefined>;

/** A maintenance task. A slow node is no failure of the pass. */
export async function sampleSpeed(run: Run, { nodeSelector, count = ENOUGH_PEERS, maxFaulty, ...settings }: Section) {
  const choice = { nodeSelector, sample: count };
  const { summary, refusals, doubts } = await testSpeed(run, settings, choice, { brake: { maxFaulty } });
  run.notices.explain(refusals);
  return { summary, attention: [...refusals, ...doubts] };
}
