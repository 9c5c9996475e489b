import { mkdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, it } from 'vitest';
import { isPodReady } from '../../src/kube/objects.js';
import {
  addMigPods,
  daemonOn,
  DEPLOY_PLUGIN,
  LAYOUTS,
  MIG_CONFIG,
  MIG_LABELS,
  MIG_STATE,
} from '../support/gpu-controllers.js';
import { addJob, finishJob, outcomesOf } from '../support/maintenance.js';
import { play } from '../support/neighbours.js';
import { describePeer, killWorkerWhen } from '../support/peers.js';
import { until } from '../support/processes.js';
import { blocked, failureOf } from '../support/stack.js';

/** Stands in for nvidia-mig-parted. The file "layout" is the GPUs' state. */
const MIG_PARTED = `#!/bin/sh
cd "$(dirname "$0")"
for config; do :; done
case "$*" in
  *--valid-config* | *--mode-only*) ;;
  assert*) [ "$(cat layout)" = "$config" ] ;;
  *) [ ! -e busy ] || { echo 'level=fatal msg="Error applying MIG configuration: In use by another client"'; exit 1; }
    echo "$config" >layout
    sleep 2 ;;
esac`;
/** It does not start without the host's bus. */
const BUS = 'mkdir -p /run/dbus; dbus-daemon --system --fork --nopidfile';

describePeer('mig-parted', (peer, stack) => {
  const labelsOf = async (name) => (await stack.node(name)).metadata.labels;
  const fileOf = (name, file) => join(stack.dir, name, file);

  /** A new pod is a new process, and what the process prints is that pod's log. */
  function runManager(name, machine) {
    mkdirSync(fileOf(name, ''));
    writeFileSync(fileOf(name, 'nvidia-mig-parted'), MIG_PARTED, { mode: 0o755 });
    writeFileSync(fileOf(name, 'layout'), 'all-disabled');
    const env = {
      NODE_NAME: name,
      CONFIG_FILE: peer.path('examples/config.yaml'),
      HOST_ROOT_MOUNT: '/',
      HOST_MIG_MANAGER_STATE_FILE: '/run/none',
      DEFAULT_GPU_CLIENTS_NAMESPACE: 'kube-system',
      PATH: `${fileOf(name, '')}:${process.env.PATH}`,
    };
    let [uid, manager] = [];
    play(async () => {
      machine.gpus = LAYOUTS[readFileSync(fileOf(name, 'layout'), 'utf8').trim()] ?? machine.gpus;
      const pod = await daemonOn(stack, 'nvidia-mig-manager', name);
      if (!pod || !isPodReady(pod) || pod.metadata.uid === uid) return;
      await manager?.kill();
      [uid, manager] = [pod.metadata.uid, peer.start([], env, BUS)];
      for (const stream of [manager.child.stdout, manager.child.stderr])
        stream.on('data', (text) => stack.kubelet.print(pod, String(text).trimEnd().split('\n')));
    });
  }

  it('changes three nodes after their jobs, through a killed worker and labels that stay paused', async () => {
    const labels = { ...MIG_LABELS, [MIG_CONFIG]: 'all-disabled' };
    for (const name of 'abc') runManager(name, await stack.addNode(name, { gpus: 1, labels }));
    await addMigPods(stack, 'abc');
    for (const name of 'abc') {
      await until(async () => (await labelsOf(name))[MIG_STATE] === 'success', name);
      await addJob(stack, `train-${name}`, name);
    }
    const begin = (config) => stack.begin('maintainNodes', { nodes: [...'abc'], action: { mig: { config } } });
    const gpus = () => Promise.all([...'abc'].map((name) => stack.gpusOf(name)));

    const run = await begin('all-1g.10gb');
    for (const name of 'abc') {
      await blocked(run, 'Jobs', `train-${name}`);
      expect((await labelsOf(name))[MIG_CONFIG]).toBe('all-disabled');
      await finishJob(stack, `train-${name}`);
      await killWorkerWhen(stack, async () => (await labelsOf(name))[MIG_STATE] === 'pending', 90_000);
    }
    expect(outcomesOf((await run.result()).nodes)).toEqual(['a done', 'b done', 'c done']);
    expect(await gpus()).toEqual(['7', '7', '7']);

    writeFileSync(fileOf('a', 'busy'), '');
    const failed = await begin('all-3g.40gb');
    expect((await failureOf(failed)).message).toContain('In use by another client');
    expect([(await labelsOf('a'))[DEPLOY_PLUGIN], await stack.isCordoned('a')]).toEqual([
      'paused-for-mig-change',
      true,
    ]);
    rmSync(fileOf('a', 'busy'));
    await (await failed.retry()).result();
    expect(await gpus()).toEqual(['2', '2', '2']);
  }, 600_000);
});
