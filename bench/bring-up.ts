import { setTimeout as sleep } from 'node:timers/promises';
import { Nodes } from '../src/kube/objects.js';
import { foreignPlugin } from '../test/support/plugins.js';
import { launch, until } from '../test/support/processes.js';
import { answer, before, writeTo } from '../test/support/proxy.js';
import { CONTROL_PLANE, says } from '../test/support/stack.js';
import { addRealisticNodes, conditions, nodeName, reportGpus } from './big-cluster.js';
import { median, repeat, secondsSince, timed } from './measure.js';
import { ansible, GPU_PATH, shell } from './peers.js';

const POLLING = 'a 5 s polling loop';
const SCRIPT = 'kubectl apply and wait';
const UNTAINT = `kubectl taint node cp ${CONTROL_PLANE}- || true`;

/** kubectl cannot wait for the API itself, so the script asks every second. */
export const bringUpScript = (manifest, kubectl = 'kubectl') =>
  `until kubectl get --raw /readyz; do sleep 1; done; kubectl apply -f ${manifest}; kubectl wait node/cp --for=${GPU_PATH}=4 --timeout 5m; ${UNTAINT}`.replaceAll(
    'kubectl',
    kubectl,
  );

function waysToBringUp(stack) {
  const kubeconfig = stack.kubeconfigOf('admin');
  const manifest = stack.file('plugin.json', JSON.stringify(foreignPlugin({ tolerations: [{ operator: 'Exists' }] })));
  const retried = (condition) => ({ register: 'got', until: condition, retries: 60 });
  const node = { 'kubernetes.core.k8s_info': { kind: 'Node', name: 'cp' } };
  const tasks = [
    { ...node, ...retried('got.resources | default([]) | length > 0') },
    { 'kubernetes.core.k8s': { src: manifest, apply: true } },
    { ...node, ...retried("got.resources[0].status.allocatable['nvidia.com/gpu'] | default('0') == '4'") },
    {
      'kubernetes.core.k8s_taint': {
        state: 'absent',
        name: 'cp',
        taints: [{ key: CONTROL_PLANE, effect: 'NoSchedule' }],
      },
    },
  ];
  const loop = `until kubectl get --raw /readyz; do sleep 5; done; kubectl apply -f ${manifest}; until [ "$(kubectl get node cp -o ${GPU_PATH})" = 4 ]; do sleep 5; done; ${UNTAINT}`;
  return {
    Slipway: () => stack.run('bringUp'),
    [POLLING]: () => shell(loop, kubeconfig),
    [SCRIPT]: () => shell(bringUpScript(manifest), kubeconfig),
    Ansible: () => ansible(stack, tasks, kubeconfig),
  };
}

/** Idle is from the API's opening to the DaemonSet's write, and from the GPUs' arrival to the end. */
async function idleSeconds(stack, way, apiAfterMs, gpusAfterMs) {
  await stack.reset();
  await stack.addControlPlaneNode('cp', { reportDelayMs: 1e9 });
  const closed = stack.proxy.inject(() => true, answer(503, 'apiserver not ready'));
  let writtenAt;
  stack.proxy.inject(
    writeTo('/daemonsets'),
    before(() => (writtenAt ??= Date.now())),
  );
  const ending = way();
  await until(() => closed.hits > 0);
  await sleep(apiAfterMs);
  const openedAt = Date.now();
  closed.lift();
  await until(() => writtenAt, 'the DaemonSet');
  await sleep(gpusAfterMs);
  const arrivedAt = Date.now();
  await reportGpus(stack, 'cp');
  await ending;
  const idle = (writtenAt - openedAt) / 1000 + secondsSince(arrivedAt);
  if ((await stack.taintsOf('cp')).length > 0) throw new Error('The taint is still there');
  return idle;
}

export async function bringUp(stack, report) {
  await stack.startWorker();
  const [idle, again] = [{}, {}];
  // Each way meets the same moments, which fill the loop's period evenly and in two different orders.
  const moment = (index, times) => 1000 + (((index % times) + 0.5) / times) * 5000;
  for (const [name, way] of Object.entries(waysToBringUp(stack))) {
    idle[name] = await repeat(5, (index, times) =>
      idleSeconds(stack, way, moment(index, times), moment(index * 2 + 1, times)),
    );
    stack.proxy.reset();
    again[name] = await repeat(5, () => timed(way));
    if (name !== 'Slipway') continue;
    const command = ['bring-up', '--kubeconfig', stack.kubeconfigOf('bringUp')];
    const fromShell = await repeat(5, () =>
      timed(() => launch(process.execPath, [stack.main, ...command], { env: stack.env }).done),
    );
    report('A cluster that is already up, by the command', fromShell, undefined);
    report('Writes to it', [stack.proxy.writes().length], 0, { unit: '' });
  }
  const mean = (samples) => samples.reduce((sum, one) => sum + one, 0) / samples.length;
  const [{ Slipway: ours, ...peers }, { Slipway: oursAgain, ...peersAgain }] = [idle, again];
  report('Idle time of a bring-up', ours, Math.min(mean(peers[POLLING]) / 10, median(peers[SCRIPT])), { peers });
  report('A cluster that is already up', oursAgain, 1, { peers: peersAgain });
}

export async function traffic(stack, report) {
  await Promise.all([stack.startWorker(), addRealisticNodes(stack, 0, 1000)]);
  const megabytesTo = (user) =>
    stack.proxy.requests.reduce(
      (sum, { headers, bytes }) => sum + (headers.authorization.endsWith(stack.tokens[user]) ? bytes : 0),
      0,
    ) / 1e6;
  const everyMs = (ms, work) =>
    Promise.all(Array.from({ length: 60_000 / ms }, (_, index) => sleep(index * ms).then(() => work(index))));
  // A kubelet posts its status every five minutes when nothing has changed.
  const postStatus = (index) =>
    stack.kube.patch(
      Nodes,
      { name: nodeName(index) },
      { status: { conditions: conditions() } },
      { subresource: 'status' },
    );

  for (const isPosting of [false, true]) {
    stack.proxy.reset();
    const run = await stack.begin('waitForApi', { minReadyNodes: 1001 });
    await Promise.all([
      everyMs(5000, () =>
        shell(`kubectl get nodes -o jsonpath='{.items[*].status.conditions}'`, stack.kubeconfigOf('admin')),
      ),
      isPosting && everyMs(300, postStatus),
      sleep(60_000),
    ]);
    await says(run, '1000 so far');
    await run.cancel();
    const polling = megabytesTo('admin');
    const work = `A minute's wait on 1,000 nodes${isPosting ? ' that post their status' : ''}`;
    report(work, [megabytesTo('waitForApi')], isPosting ? undefined : polling / 10, {
      unit: 'MB',
      peers: { 'kubectl every 5 s': [polling] },
    });
  }
}
