import pMap from 'p-map';
import { Events, Pods } from '../src/kube/objects.js';
import { foreignPlugin } from '../test/support/plugins.js';
import { until } from '../test/support/processes.js';
import { GPU_LABEL } from '../test/support/stack.js';
import { repeat, timed } from './measure.js';
import { shell } from './peers.js';

const FAULTS = {
  UntoleratedTaint: [{ taints: ['dedicated:NoSchedule'] }],
  RuntimeHandlerMissing: [{ noHandler: true }],
  ImagePullFailed: [{ missingImages: /plugin/ }],
  NvmlUnavailable: [{ noDriver: true }, { failOnInitError: true }],
  UnhealthyDevices: [{ unhealthy: 4 }],
  PodSecurityDenied: [{}, { namespace: 'strict' }],
  QuotaDenied: [{}, { namespace: 'rationed' }],
};

/** Timed from the run's start, which comes before the fault's first sign. */
async function failEarly(stack, report) {
  await stack.namespace('strict', { 'pod-security.kubernetes.io/enforce': 'baseline' });
  await stack.namespace('rationed');
  await stack.apply({
    apiVersion: 'v1',
    kind: 'ResourceQuota',
    metadata: { name: 'none', namespace: 'rationed' },
    spec: { hard: { pods: '0' } },
  });
  for (const [code, [machine, input]] of Object.entries(FAULTS)) {
    await stack.addNode('a', { labels: GPU_LABEL, ...machine });
    const seconds = await timed(async () => {
      const { reason, message } = await stack.failureOf('deployDevicePlugin', input);
      if (reason !== code) throw new Error(`Expected ${code}, got: ${message}`);
    });
    report(`Start to failure with ${code}`, [seconds], 10);
    await stack.reset();
  }
}

export async function diagnosis(stack, report) {
  await stack.startWorker();
  await failEarly(stack, report);

  const machines = [{}, {}, { noDriver: true }, { noHandler: true }, { unhealthy: 1 }];
  const nodes = Array.from({ length: 1000 }, (_, index) => ({
    name: `gpu-${index}`,
    labels: GPU_LABEL,
    machine: { gpus: 8, ...machines[index % 5] },
  }));
  await pMap(nodes, (node) => stack.kubelet.addNode(node), { concurrency: 16 });
  await stack.apply({
    apiVersion: 'node.k8s.io/v1',
    kind: 'RuntimeClass',
    metadata: { name: 'nvidia' },
    handler: 'nvidia',
  });
  await stack.apply(foreignPlugin({ runtimeClassName: 'nvidia' }));
  const started = () => stack.kube.list({ kind: Pods, keep: ({ status }) => status.containerStatuses });
  await until(async () => (await started()).length === 1000, 'the pods', 300_000, 3000);
  console.error(`${(await stack.kube.list({ kind: Events })).length} events`);

  const peer = await repeat(3, () =>
    timed(() => shell('kubectl get nodes,pods,events -A -o json', stack.kubeconfigOf('admin'))),
  );
  const samples = await repeat(3, () =>
    timed(async () => {
      stack.proxy.reset();
      const { findings } = await stack.run('diagnoseGpu');
      const logReads = stack.proxy.requests.filter(({ url }) => url.includes('/log')).length;
      console.error(
        `${logReads} log reads; ${findings.map(({ code, nodeCount }) => `${code} × ${nodeCount}`).join(', ')}`,
      );
    }),
  );
  report('Diagnose 1,000 nodes, 600 of them faulty', samples, 5, { peers: { 'kubectl, only fetching': peer } });
}
