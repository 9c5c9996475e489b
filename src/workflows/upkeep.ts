import type { ParsedInput, Result } from '../contracts/catalogue.js';
import { few } from '../contracts/text.js';
import { DUTIES, type Duty } from '../contracts/upkeep.js';
import { sampleSpeed } from './acceptance.js';
import { bringUpRunbook } from './bring-up.js';
import { rotate } from './certs.js';
import { balance } from './endpoint.js';
import { defineWorkflow } from './engine/define.js';
import { IndependentParts } from './engine/independent.js';
import { awaitResume, hearPauses } from './engine/pause.js';
import type { ResultOf, Run } from './engine/run.js';
import { EXCLUDE_UPGRADER } from './karpenter.js';
import { clear } from './nodes.js';
import { checkPurge, purge } from './purge.js';
import { startRepair } from './repair/repair-gpu.js';
import { reconcile } from './storage.js';

const SURVEY = { activity: 'slipwaySurveyCluster', title: 'Check the nodes' } as const;
const CERTS_DUE = { activity: 'checkRotateCertsDue', title: 'Check whether a certificate check is due' } as const;
const STAMP = { activity: 'stampCertRotation', title: 'Record the time of the certificate check' } as const;
const MONITORING = { activity: 'slipwayScaleMonitoring', title: 'Scale Prometheus and Alertmanager' } as const;
const CONFIRM_GPUS = { activity: 'slipwayConfirmGpuNodes', title: 'Wait until the new GPU nodes are ready' } as const;

const DISRUPTIVE: readonly Duty[] = [
  'deadNodes',
  'storage',
  'certs',
  'internalLoadBalancer',
  'gpuRepair',
  'acceptance',
];

type Sections = { [Name in Duty]: Exclude<ParsedInput<'maintainCluster'>[Name], false | undefined> };

interface Outcome {
  summary: string;
  attention?: string[] | undefined;
}

interface Pass {
  run: Run;
  survey: ResultOf<'slipwaySurveyCluster'>;
  isInWindow: () => boolean;
  window: ParsedInput<'maintainCluster'>['window'];
}

async function deadNodes({ run, survey: first, isInWindow }: Pass, section: Sections['deadNodes']) {
  const { deadAfter, maxUnreachable, stuckFor, purge: settings } = section;
  const lookAgain = () => run.step(SURVEY, { deadNodes: { deadAfter, maxUnreachable }, purges: Boolean(settings) });
  let survey = first;
  while (survey.massFailure) {
    await run.failUnlessRetried(SURVEY, { type: 'Unsafe', reason: 'ManyNodesDown', message: survey.massFailure });
    survey = await lookAgain();
  }

  const parts = new IndependentParts();
  const purged: string[] = [];
  const cleared: string[] = [];
  let begun = 0;
  for (const node of survey.deadNodes) {
    await run.on(node, async () => {
      // The last purge may have taken hours.
      const { deadNodes: dead, spared } = begun > 0 ? await lookAgain() : survey;
      if (!dead.includes(node)) return;
      if (section.clear && isInWindow() && (await parts.attempt(() => clear(run, { node, stuckFor, timeout: '2m' }))))
        cleared.push(node);
      if (!settings || begun >= section.maxPurges || !isInWindow() || spared?.some(({ name }) => name === node)) return;
      await parts.attempt(async () => {
        const options = { ...settings, node, deadNodes: { deadAfter, maxUnreachable } };
        const checked = await checkPurge(run, options);
        // A purge that its check refuses has changed nothing, and keeps no other node from its turn.
        begun++;
        await purge(run, options, checked);
        purged.push(node);
      });
    });
  }
  parts.conclude();
  if (survey.deadNodes.length === 0) return { summary: 'No node is dead' };
  return {
    summary: `Dead: ${few(survey.deadNodes)}. Cleared: ${few(cleared) || 'none'}. Purged: ${few(purged) || 'none'}`,
  };
}

async function certs({ run }: Pass, { checkInterval, ...options }: Sections['certs']) {
  const {
    hostTask: { namespace },
    targets,
  } = options;
  const uncheckedBefore = run.unchecked().length;
  const findUnchecked = () => run.unchecked().slice(uncheckedBefore);
  const check = await run.step(CERTS_DUE, { namespace, targets, interval: checkInterval });
  if (findUnchecked().length > 0) run.notices.keepEarlier();
  if (!check.due) return check;
  const rotation = await rotate(run, options);
  const { attention = [] } = rotation;
  const unchecked = findUnchecked();
  // A stamp would hide a due certificate from the next passes.
  if (attention.length + unchecked.length === 0) await run.step(STAMP, { namespace, targets });
  else if (run.version > 2 && attention.every((sentence) => unchecked.includes(sentence)))
    await run.step(STAMP, { namespace, targets, isPartial: true });
  return rotation;
}

async function gpu(
  { run, survey }: Pass,
  { nodeSelector, taints, devicePlugin, gpuStack, verify, timeout }: Sections['gpu'],
) {
  const nodes = survey.newGpuNodes;
  if (nodes.length === 0) return { summary: 'No new GPU node needs to be prepared' };
  await bringUpRunbook(run, {
    devicePlugin,
    gpuStack,
    verify: verify && { ...verify, nodes },
    untaint: taints ? { nodes, taints, onlyGpuReady: true, timeout } : false,
    newNodes: nodes,
  });
  return run.step(CONFIRM_GPUS, { nodeSelector, taints, nodes, timeout });
}

const RUNBOOKS: { [Name in Duty]: (pass: Pass, section: Sections[Name]) => Promise<Outcome> } = {
  deadNodes,
  storage: ({ run }, section) => reconcile(run, section),
  certs,
  internalLoadBalancer: ({ run }, section) => balance(run, section),
  monitoring: ({ run }, section) => run.step(MONITORING, section),
  gpu,
  gpuRepair: ({ run, window }, section) => startRepair(run, section, window),
  acceptance: ({ run }, section) => sampleSpeed(run, section),
  upgrader: ({ run }, section) => run.step(EXCLUDE_UPGRADER, section),
};

const perform = <Name extends Duty>(duty: Name, pass: Pass, section: Sections[Name]) => RUNBOOKS[duty](pass, section);

export const maintainCluster = defineWorkflow('maintainCluster', async (run, input) => {
  if (run.version > 2) hearPauses(run, 'Starts no more tasks that disrupt');
  const rules = {
    deadNodes: input.deadNodes
      ? { deadAfter: input.deadNodes.deadAfter, maxUnreachable: input.deadNodes.maxUnreachable }
      : undefined,
    purges: Boolean(input.deadNodes && input.deadNodes.purge),
    gpu: input.gpu ? { nodeSelector: input.gpu.nodeSelector, taints: input.gpu.taints } : undefined,
    window: input.window,
    timeout: input.timeout,
  };
  const isInWindow = () => !input.window || Date.now() < (pass.survey.windowClosesAt ?? 0);
  // The cluster may be down during a pause.
  const checkWanted = () => run.inBackground({ ...SURVEY, onlyReads: true }, {}).catch(() => {});

  const pass: Pass = { run, survey: await run.step(SURVEY, rules), isInWindow, window: input.window };
  const attention: string[] = [];
  const parts = new IndependentParts();
  const duties: Result<'maintainCluster'>['duties'] = [];
  for (const duty of DUTIES) {
    const section = input[duty];
    if (!section) continue;
    while (DISRUPTIVE.includes(duty) && run.isPaused) {
      await awaitResume(run, checkWanted);
      pass.survey = await run.step(SURVEY, rules);
    }
    if (DISRUPTIVE.includes(duty) && !isInWindow()) {
      duties.push({ duty, state: 'deferred', summary: 'Outside the maintenance window' });
      run.notices.keepEarlier();
      run.skip({ activity: duty, title: `The maintenance task ${duty}` }, 'Outside the maintenance window');
      continue;
    }
    await parts.attempt(async () => {
      const { summary, attention: found = [] } = await run.on(duty, () => perform(duty, pass, section));
      attention.push(...found);
      duties.push({ duty, state: 'done', summary });
    });
  }
  parts.conclude();
  const named = (wanted: string) => duties.flatMap(({ duty, state }) => (state === wanted ? duty : [])).join(', ');
  return {
    duties,
    attention,
    summary: `Done: ${named('done') || 'nothing'}${named('deferred') && `. Deferred: ${named('deferred')}`}`,
  };
});
