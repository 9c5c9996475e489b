import { existsSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { expect, it } from 'vitest';
import { addJob, finishJob, outcomesOf, REBOOT } from '../support/maintenance.js';
import { installKured, kuredLock } from '../support/neighbours.js';
import { describePeer } from '../support/peers.js';
import { blocked } from '../support/stack.js';
import { podsOn } from '../support/workloads.js';

/** kured first looks at its lock between 30 and 90 seconds after its start. */
const START = { timeout: 120_000, interval: 500 };

describePeer('kured', (peer, stack) => {
  it.each([1, 3])('holds off a kured with a concurrency of %i, and then waits for its reboot', async (concurrency) => {
    const flags = [`--concurrency=${concurrency}`, '--annotate-nodes'];
    await Promise.all([stack.addNode('a'), stack.addNode('b'), installKured(stack, flags)]);
    await addJob(stack, 'train', 'a');
    const run = await stack.begin('maintainNodes', { nodes: ['a'], action: REBOOT });
    await blocked(run, 'Jobs', 'default/train');

    const [sentinel, booted] = [stack.file('reboot-required', ''), join(stack.dir, `booted-${concurrency}`)];
    const own = ['--node-id=a', '--period=1s', '--metrics-port=0', `--reboot-sentinel=${sentinel}`];
    const start = () => peer.start([...flags, ...own, `--reboot-command=/bin/touch ${booted}`]);
    const kured = start();
    await expect
      .poll(() => (kured.stdout + kured.stderr).match(/Lock already held/g)?.length ?? 0, START)
      .toBeGreaterThan(2);
    expect([await podsOn(stack, 'a'), existsSync(booted)]).toEqual([['train'], false]);
    await finishJob(stack, 'train');
    expect(outcomesOf((await run.result()).nodes)).toEqual(['a done']);

    await expect.poll(() => existsSync(booted)).toBe(true);
    const second = await stack.begin('maintainNodes', { nodes: ['b'], action: REBOOT });
    await blocked(second, 'OtherTool', 'kured to finish its reboot on a');
    expect(await stack.isCordoned('b')).toBe(false);
    await kured.kill();
    rmSync(sentinel);
    start();
    await second.result();
    expect([await stack.isCordoned('a'), await kuredLock(stack)]).toEqual([false, undefined]);
  });
});
