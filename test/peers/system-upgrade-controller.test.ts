import { expect, it } from 'vitest';
import { BatchJobs } from '../../src/kube/objects.js';
import { outcomesOf } from '../support/maintenance.js';
import { describePeer } from '../support/peers.js';
import { until } from '../support/processes.js';
import { blocked } from '../support/stack.js';

describePeer('system-upgrade-controller', (peer, stack) => {
  function applyPlan(version) {
    const spec = {
      version,
      concurrency: 1,
      cordon: true,
      nodeSelector: { matchLabels: { 'kubernetes.io/hostname': 'a' } },
      upgrade: { image: 'upgrade', command: ['sleep', '1'] },
    };
    return stack.apply({
      apiVersion: 'upgrade.cattle.io/v1',
      kind: 'Plan',
      metadata: { namespace: 'default', name: 'os' },
      spec,
    });
  }
  const jobs = () => stack.kube.list({ kind: BatchJobs });

  it('waits for an ended Job to expire, and takes the node back from a new one', async () => {
    await stack.addNode('a');
    const args = ['--name=upgrader', '--namespace=default', `--kubeconfig=${stack.plane.kubeconfig}`];
    peer.start(args, { SYSTEM_UPGRADE_JOB_TTL_SECONDS_AFTER_FINISH: '20' });
    await until(() => applyPlan('1').catch(() => {}), "the Plan's definition", 60_000, 500);
    await until(async () => (await jobs())[0]?.status.completionTime, 'the upgrade');

    const run = await stack.begin('maintainNodes', { nodes: ['a'], action: { manual: {} } });
    await blocked(run, 'OtherTool', 'system-upgrade-controller');
    expect(await stack.isCordoned('a')).toBe(false);
    await blocked(run, 'Person');
    expect(await jobs()).toEqual([]);

    await applyPlan('2');
    await expect
      .poll(async () => (await run.status()).warnings)
      .toEqual([expect.stringContaining('cordoned it again')]);
    await until(async () => (await jobs()).length === 0, 'the expiry');
    await expect.poll(() => stack.isCordoned('a'), { timeout: 2000 }).toBe(true);
    await run.nodeDone('a');
    expect([outcomesOf((await run.result()).nodes), await stack.isCordoned('a')]).toEqual([['a done'], false]);
  });
});
