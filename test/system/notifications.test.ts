import { afterAll, afterEach, expect, it } from 'vitest';
import { freePort } from '../../src/programs/daemon.js';
import { launch, ROOT, until } from '../support/processes.js';
import { answer } from '../support/proxy.js';
import { failureOf, textOf } from '../support/stack.js';
import { useStack } from '../support/use-stack.js';
import { startWebhook } from '../support/webhook.js';

const [hook, collector, metricsPort] = [await startWebhook(), await startWebhook(), await freePort()];
const stack = useStack({
  worker: {
    SLIPWAY_NOTIFY_URL: `${hook.url}/s3cret-path`,
    SLIPWAY_METRICS_ADDRESS: `127.0.0.1:${metricsPort}`,
    SLIPWAY_LOG_LEVEL: 'debug',
    OTEL_EXPORTER_OTLP_ENDPOINT: collector.url,
    OTEL_EXPORTER_OTLP_PROTOCOL: 'http/json',
    OTEL_BSP_SCHEDULE_DELAY: '100',
  },
});
afterEach(() => (hook.respond = (response) => response.end()));
afterAll(() => [hook, collector].forEach((server) => server.stop()));

const named = (name) => ({ cluster: { name, kubeconfig: stack.kubeconfigOf('admin') } });
const FAILING = { nodes: ['nobody'], timeout: '1s' };
const eventsOf = (run) => hook.postsOf(run).map(({ event }) => event);
const posted = (run, ...events) => expect.poll(() => eventsOf(run)).toEqual(events);

it('posts a pause and a failure with the cluster, the cause and the link, and nothing for a success', async () => {
  const quiet = await stack.begin('waitForApi');
  await quiet.result();
  const run = await stack.begin('cordon', { ...named('prod'), ...FAILING, pauseOnFailure: '1s' });
  const { reason, message } = await failureOf(run);
  await posted(run, 'paused', 'failed');
  expect(hook.postsOf(run)[1]).toEqual({
    text: `cordon on prod failed: ${message}\n${run.url}`,
    id: expect.stringMatching(/^slipway-notice-/),
    event: 'failed',
    workflow: 'cordon',
    workflowId: run.id,
    runId: expect.any(String),
    cluster: 'prod',
    reason,
    message,
    dryRun: false,
    url: run.url,
  });
  expect(eventsOf(quiet)).toEqual([]);
});

it('posts once for each node that waits for a person, and for a run that needs attention', async () => {
  await Promise.all([stack.addNode('a'), stack.addNode('b')]);
  const run = await stack.begin('maintainNodes', {
    nodes: ['a', 'b'],
    action: { manual: {} },
    maxUnavailable: 2,
    verify: false,
  });
  await posted(run, 'waiting-for-person', 'waiting-for-person');
  await run.nodeDone('a');
  await run.nodeDone('b');
  await run.result();
  expect(
    hook
      .postsOf(run)
      .map(({ text }) => /slipway node-done \S+ (\w)/.exec(text)[1])
      .sort(),
  ).toEqual(['a', 'b']);

  const diagnosis = await stack.begin('diagnoseGpu');
  await posted(diagnosis, 'needs-attention');
});

it('posts for a roll-out, and not for its children', async () => {
  stack.proxy.inject(({ url }) => !url.includes('/c0/'), answer(400));
  const input = {
    workflow: 'waitForApi',
    input: { timeout: '1s' },
    clusters: stack.fleet(3),
    approveAfterCanary: true,
  };
  const run = await stack.begin('rollOut', input);
  await posted(run, 'waiting-for-person');
  await run.approve();
  await posted(run, 'waiting-for-person', 'failed');
});

it("posts for a roll-out's child that only a person can continue", async () => {
  const input = { workflow: 'cordon', input: { ...FAILING, pauseOnFailure: '1s' }, clusters: stack.fleet(1) };
  const run = await stack.begin('rollOut', input);
  await failureOf(run);
  await posted(run, 'paused', 'failed');
  expect(hook.postsOf(run).map(({ workflow }) => workflow)).toEqual(['cordon', 'rollOut']);
});

it("does not repeat a schedule's message, until a pass in between has succeeded", async () => {
  const input = { ...named('scheduled'), monitoring: {}, timeout: '1s' };
  const { id } = await stack.slipway.schedule(input, { every: '1s' });
  const ended = async (state) => (await stack.slipway.list({ cluster: 'scheduled', state })).length;
  const morePasses = async (state, count) => {
    const before = await ended(state);
    await until(async () => (await ended(state)) >= before + count, `${count} passes`, 60_000, 300);
  };
  try {
    const broken = stack.proxy.inject(() => true, answer(400));
    await morePasses('failed', 3);
    expect(eventsOf({ id })).toEqual(['failed']);
    broken.lift();
    await morePasses('completed', 2);
    stack.proxy.inject(() => true, answer(400));
    await morePasses('failed', 2);
    expect(eventsOf({ id })).toEqual(['failed', 'failed']);
  } finally {
    await stack.client.schedule.getHandle(id).delete();
  }
});

it('ends a run while the webhook hangs, posts again after an error, and keeps the URL secret', async () => {
  const hanging = [];
  hook.respond = (response) => hanging.push(response);
  const run = await stack.begin('cordon', FAILING);
  await failureOf(run);
  await posted(run, 'failed');
  expect(hanging[0].destroyed).toBe(false);
  hook.respond = (response) => response.end();
  hanging[0].writeHead(503).end();
  await posted(run, 'failed', 'failed');
  expect(stack.worker.stderr).toContain('Cannot post a notification');
  expect(stack.worker.stderr + textOf(await stack.history(run))).not.toContain('s3cret');
});

it('counts runs by workflow, cluster and outcome, and its alert rules fire on them', async () => {
  await failureOf(await stack.begin('uncordon', { ...named('metered'), ...FAILING }));
  const scrape = async () => (await (await fetch(`http://127.0.0.1:${metricsPort}/metrics`)).text()).split('\n');
  const seriesOf = async (name) =>
    (await scrape()).find((line) => line.startsWith(`${name}{`) && line.includes('metered'));
  await expect.poll(() => seriesOf('slipway_runs_total')).toMatch(/outcome="failed".*workflow="uncordon".*\} 1$/);
  expect(await seriesOf('slipway_run_duration_seconds_count')).toMatch(/ 1$/);

  const [series] = (await seriesOf('slipway_last_run_timestamp_seconds')).split(/ (?=\S+$)/);
  const exp_labels = { severity: 'warning', workflow: 'uncordon', cluster: 'metered', outcome: 'failed' };
  const firing = [{ exp_labels, exp_annotations: { summary: 'The last uncordon on metered failed' } }];
  const test = {
    interval: '1m',
    input_series: [
      { series, values: '60x20' },
      { series: series.replace('"failed"', '"completed"'), values: '0x9 600x10' },
    ],
    alert_rule_test: [
      { eval_time: '5m', alertname: 'SlipwayLastRunFailed', exp_alerts: firing },
      { eval_time: '15m', alertname: 'SlipwayLastRunFailed', exp_alerts: [] },
    ],
  };
  const rules = `${ROOT}deploy/chart/alerts.yaml`;
  const file = stack.file('rules-test.json', JSON.stringify({ rule_files: [rules], tests: [test] }));
  for (const args of [
    ['check', 'rules', rules],
    ['test', 'rules', file],
  ]) {
    const { code, stdout, stderr } = await launch('promtool', args).done;
    expect(code, stdout + stderr).toBe(0);
  }
});

it("exports a span for each step, in one trace for the run, with a failure's reason", async () => {
  await stack.addControlPlaneNode('cp');
  const runs = [await stack.begin('bringUp', named('traced')), await stack.begin('cordon', FAILING)];
  const [, { reason }] = await Promise.all([runs[0].result(), failureOf(runs[1])]);
  const spansOf = ({ id }) =>
    collector.requests
      .flatMap(({ body }) => JSON.parse(body).resourceSpans.flatMap(({ scopeSpans }) => scopeSpans[0].spans))
      .filter(({ attributes }) => JSON.stringify(attributes).includes(id));
  await expect
    .poll(() => spansOf(runs[0]).map(({ name }) => name))
    .toEqual(['waitForApi', 'deployDevicePlugin', 'untaint']);
  expect(new Set(spansOf(runs[0]).map(({ traceId }) => traceId)).size).toBe(1);
  await expect.poll(() => JSON.stringify(spansOf(runs[1]))).toContain(reason);
  expect(new Set(collector.requests.map(({ path }) => path))).toEqual(new Set(['/v1/traces']));
});
