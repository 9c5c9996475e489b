import { mkdirSync } from 'node:fs';
import { chromium } from 'playwright-core';
import { afterAll, beforeAll, expect, it } from 'vitest';
import which from 'which';
import { addJob, REBOOT } from '../support/maintenance.js';
import { ROOT } from '../support/processes.js';
import { blocked, failureOf } from '../support/stack.js';
import { useStack } from '../support/use-stack.js';

const stack = useStack();
let browser, page;

beforeAll(async () => {
  const executablePath = which.sync('chromium', { nothrow: true });
  if (!executablePath) throw new Error('The UI tests need chromium on PATH: install the Debian package chromium');
  const args = [
    '--disable-gpu',
    '--disable-quic',
    '--disable-background-networking',
    '--disable-component-update',
    '--disable-sync',
  ];
  browser = await chromium.launch({ executablePath, args });
  page = await browser.newPage({ viewport: { width: 1400, height: 800 } });
  await page.route(
    (url) => url.hostname !== '127.0.0.1',
    (route) => route.abort(),
  );
  mkdirSync(`${ROOT}test-results`, { recursive: true });
});
afterAll(() => browser?.close());

const shoot = (name) => page.screenshot({ path: `${ROOT}test-results/${name}.png` });
const sees = (text) => page.getByText(text).locator('visible=true').first().waitFor();
const click = (name, role = 'button') => page.getByRole(role, { name }).locator('visible=true').first().click();
const confirm = () => page.getByTestId('confirm-modal-button').locator('visible=true').click();
const openSelect = (id) => page.getByRole('dialog').getByTestId(id).click({ force: true });
const latestStatus = async (run) => (await stack.client.workflow.getHandle(run.id).describe()).status.name;

async function sendSignal(run, name) {
  await page.goto(run.url);
  await click('More Actions');
  await click('Send a Signal', 'menuitem');
  await openSelect('signal-select');
  await click(new RegExp(`^${name}`), 'option');
  await confirm();
  await sees('Workflow signaled');
}

async function failedRun(input = {}) {
  const machine = await stack.addControlPlaneNode('gpu-1', { noHandler: true });
  const run = await stack.begin('bringUp', { devicePlugin: { timeout: '4s' }, ...input });
  await expect.poll(async () => (await run.status()).state).not.toBe('running');
  machine.noHandler = false;
  await page.goto(run.url);
  return run;
}

it('shows what blocks a run, and cancels it', async () => {
  await stack.addControlPlaneNode('gpu-1', { noHandler: true });
  const run = await stack.begin(
    'bringUp',
    { cluster: { kubeconfig: stack.file('gpu-1.yaml', JSON.stringify(stack.config())) } },
    { id: 'bring-up-gpu-1' },
  );
  await blocked(run, 'RuntimeHandlerMissing');
  await page.goto(run.url);
  await sees('Deploy the device plugin');
  await sees('Waiting: RuntimeHandlerMissing');
  await shoot('timeline');
  await page.goto(run.url.replace(/timeline$/, 'user-metadata'));
  // The UI renders Markdown in frames.
  const rendered = async () =>
    (await Promise.all(page.frames().map((frame) => frame.innerText('body').catch(() => '')))).join();
  await expect
    .poll(rendered)
    .toMatch(/Waiting: nvidia.com\/gpu[^]*RuntimeHandlerMissing on gpu-1: .*Install the NVIDIA Container Toolkit/);
  await shoot('details');

  await click('Request Cancellation');
  await confirm();
  expect((await failureOf(run)).name).toBe('RunCancelledError');
});

it('shows why a run failed, and resets it to success after its deadline', async () => {
  const run = await failedRun();
  await sees(/deployDevicePlugin failed: Gave up after 4s.*Install the NVIDIA Container Toolkit/);
  await shoot('failed');
  await click('Reset');
  await openSelect('workflow-reset-event-id-select');
  await page.getByRole('option').locator('visible=true').first().click();
  await confirm();
  await expect.poll(() => latestStatus(run)).toBe('COMPLETED');
});

it('starts a workflow like a failed one', async () => {
  const run = await failedRun();
  await click('More Actions');
  await click('Start Workflow Like This One', 'menuitem');
  await page.waitForURL(/start-workflow/);
  await sees('kubeconfig');
  await page.getByRole('button', { name: 'Start Workflow', exact: true }).click();
  await expect.poll(() => latestStatus(run)).toBe('COMPLETED');
});

it('retries a paused run by signal', async () => {
  const run = await failedRun({ pauseOnFailure: '1h' });
  await sees('Paused: send the signal');
  await shoot('paused');
  await sendSignal(run, 'retry');
  expect((await run.result()).devicePlugin.gpus).toBe(4);
});

it('pauses, approves and resumes a roll-out', async () => {
  const run = await stack.begin('rollOut', {
    workflow: 'waitForApi',
    clusters: stack.fleet(3),
    approveAfterCanary: true,
  });
  const awaits = (signal) =>
    expect.poll(async () => (await run.status()).fleet).toMatchObject({ awaits: signal, succeeded: 1 });
  await awaits('approve');
  await page.goto(run.url);
  await sees('Paused: send the signal "approve"');
  await sees(/\bc0$/);
  await shoot('roll-out');
  await sendSignal(run, 'pause');
  await sendSignal(run, 'approve');
  await awaits('resume');
  await sendSignal(run, 'resume');
  expect((await run.result()).succeeded).toBe(3);
});

it('filters runs by cluster and state, and names the nodes of a maintenance', async () => {
  await stack.addNode('gpu-7');
  const cluster = { name: 'prod-eu', kubeconfig: stack.kubeconfigOf('admin') };
  const run = await stack.begin(
    'maintainNodes',
    { cluster, nodes: ['gpu-7'], action: { manual: {} } },
    { id: 'manual' },
  );
  await stack.run('waitForApi');
  await expect.poll(() => stack.slipway.list({ state: 'paused', cluster: 'prod-eu' })).toHaveLength(1);
  const query = encodeURIComponent('`SlipwayCluster`="prod-eu" AND `SlipwayState`="paused"');
  await page.goto(`${stack.temporal.uiUrl}/namespaces/default/workflows?query=${query}`);
  await sees('maintainNodes');
  expect(await page.getByText('waitForApi').count()).toBe(0);
  await page.goto(run.url);
  await sees(/(^|\s)gpu-7$/);
});

it("shows a maintenance's cordons, waits and turns, and no signal between them", async () => {
  await Promise.all(['gpu-1', 'gpu-2', 'gpu-3'].map((name) => stack.addNode(name, { bootMs: 1500 })));
  await Promise.all([addJob(stack, 'train', 'gpu-2', { seconds: 5 }), addJob(stack, 'tune', 'gpu-3')]);
  const input = { nodes: ['gpu-1', 'gpu-2', 'gpu-3'], action: REBOOT, jobs: { maxWaiting: 2 } };
  const run = await stack.begin('maintainNodes', input, { id: 'reboot-pool' });
  await expect.poll(async () => (await run.status()).nodes?.succeeded).toBe(2);
  await page.goto(run.url);
  await sees('gpu-3: Cordon, so that no new job lands there');
  await sees('Waiting: gpu-3 to become free');
  // The timeline replaces its rows as the run goes on, so this must not wait for a stable one.
  await page
    .getByText('Find the nodes and their jobs')
    .first()
    .evaluate((row) => row.scrollIntoView({ block: 'nearest' }));
  await shoot('maintenance');
  expect(await page.getByText('slipwayNodeNews').locator('visible=true').count()).toBe(0);
});

it('shows the right name for an unknown workflow type', async () => {
  const { firstExecutionRunId } = await stack.client.workflow.start('bring-up', {
    workflowId: 'typo',
    taskQueue: 'slipway',
  });
  await expect.poll(() => latestStatus({ id: 'typo' })).toBe('FAILED');
  await page.goto(`${stack.temporal.uiUrl}/namespaces/default/workflows/typo/${firstExecutionRunId}/timeline`);
  await sees('Did you mean bringUp?');
});
