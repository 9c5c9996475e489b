// Commands and reboots on a node with real systemd.
import { existsSync, statSync, writeFileSync } from 'node:fs';
import { release } from 'node:os';
import { afterAll, afterEach, beforeAll, expect, it } from 'vitest';
import { nameOf, Pods } from '../../../src/kube/objects.js';
import { outcomesOf, REBOOT } from '../../support/maintenance.js';
import { until } from '../../support/processes.js';
import { baseArchive, BUSYBOX } from '../../support/real-node/images.js';
import { BRIDGE, RealNode } from '../../support/real-node/real-node.js';
import { blocked, failureOf, textOf } from '../../support/stack.js';
import { useStack } from '../../support/use-stack.js';

const stack = useStack({ simulated: false, host: BRIDGE });
const node = new RealNode();
beforeAll(() => node.start(stack, 'a', { archives: [baseArchive(stack.dir)] }));
afterEach(() => stack.setCordon('a', false));
afterAll(() => node.stop());

const begin = (action, input) => stack.begin('maintainNodes', { nodes: ['a'], action, ...input });
const onHost = (script, input) => begin({ run: { onHost: true, command: ['sh', '-c', script] } }, input);
const outputIn = ({ message }) => /\/var\/log\/slipway\/\w+\/output/.exec(message)[0];

it('runs a command that stops the runtime, prints much, and ends with a restart of the runtime', async () => {
  const run = await onHost(`
    echo once >>/run/ran
    systemctl stop kubelet containerd
    yes "s3""cret" | head -c 300000
    systemctl start containerd kubelet
    systemctl restart --no-block containerd
    exit 3`);
  const failure = await failureOf(run);
  expect(failure.message).toContain('exit code 3');
  const { size, mode } = statSync(node.path(outputIn(failure)));
  expect([size, mode & 0o777, node.read('/run/ran')]).toEqual([300_000, 0o600, 'once\n']);
  expect(textOf(await stack.history({ id: `${run.id}/a` }))).not.toContain('s3cret');
});

it('lets a command outlive its pod and a reset, runs it once, and leaves its daemon running', async () => {
  const script = `echo once >>/run/began; until [ -e /run/go ]; do sleep 0.1; done; (sleep 600 & echo $! >/run/daemon)`;
  const run = await onHost(script, { timeout: '40s' });
  await until(() => existsSync(node.path('/run/began')));
  const first = (await stack.pods()).find((pod) => nameOf(pod).startsWith('slipway-run-'));
  await stack.kube.delete(Pods, first, { gracePeriodSeconds: 0 });
  const isNew = ({ metadata, status }) => metadata.uid !== first.metadata.uid && status.phase === 'Running';
  await until(async () => (await stack.pods()).some(isNew), 'a second pod');
  await stack.resetToStart({ id: `${run.id}/a` });
  writeFileSync(node.path('/run/go'), '');
  expect([outcomesOf((await run.result()).nodes), node.read('/run/began')]).toEqual([['a done'], 'once\n']);
  await node.run('kill', node.read('/run/daemon').trim());
});

it('sends SIGTERM to a command that outlasts its time, and runs it again in a retry', async () => {
  const script =
    '[ ! -e /run/term ] || exit 0; sh -c \'trap "echo TERM >/run/term; exit 0" TERM; sleep 600 & wait\' & wait';
  const run = await onHost(script, { timeout: '3s' });
  expect((await failureOf(run)).message).toMatch(/did not end within 3s, so it got SIGTERM/);
  expect(node.read('/run/term')).toBe('TERM\n');
  await (await run.retry()).result();

  const command = ['sh', '-c', 'trap "exit 1" TERM; sleep 600 & wait'];
  expect((await failureOf(await begin({ run: { image: BUSYBOX, command } }, { timeout: '8s' }))).message).toMatch(
    /SIGTERM.*kubectl logs/,
  );
});

it("waits with a reboot for a package manager's inhibitor, and for no other", async () => {
  const inhibit = (mode, who) =>
    node.launch(
      'systemd-inhibit',
      '--what=shutdown',
      `--mode=${mode}`,
      `--who=${who}`,
      '--why=It is "busy"',
      'sh',
      '-c',
      `until [ -e /run/${who}-done ]; do sleep 0.1; done`,
    );
  inhibit('delay', 'kubelet');
  inhibit('block', 'APT');
  await until(async () => /APT.*kubelet|kubelet.*APT/s.test(await node.run('systemd-inhibit', '--list')));
  const cancelled = await begin(REBOOT);
  await blocked(cancelled, 'Inhibitor', /APT.*process \d+.*busy/);
  await cancelled.cancel();
  await failureOf(cancelled);
  expect([await stack.isCordoned('a'), node.child.exitCode ?? node.child.signalCode]).toEqual([false, null]);

  const run = await begin(REBOOT);
  await blocked(run, 'Inhibitor', 'APT');
  writeFileSync(node.path('/run/APT-done'), '');
  const [{ nodes }] = await Promise.all([run.result(), node.followReboot()]);
  expect(outcomesOf(nodes)).toEqual(['a done']);
});

it('reboots for a newer kernel that has left no sentinel', async () => {
  const outcome = async (run) => outcomesOf((await (await run).result()).nodes);
  const ifRequired = () => begin({ reboot: { onlyIfRequired: true } });
  for (const kernel of ['0-rescue-1', '2.6.32-5', release()]) writeFileSync(node.path(`/boot/vmlinuz-${kernel}`), '');
  expect(await outcome(ifRequired())).toEqual(['a notNeeded']);

  writeFileSync(node.path('/boot/vmlinuz-100.1.0-1-generic'), '');
  expect((await Promise.all([outcome(ifRequired()), node.followReboot()]))[0]).toEqual(['a done']);
});
