// Work on simulated GPU nodes. Jobs, ReplicaSets and StatefulSets have their real controllers, and the real scheduler.
import { defineKind, isPodReady } from '../../src/kube/objects.js';
import { GPU } from './pods.js';
import { until } from './processes.js';

export const Jobs = defineKind('batch/v1', 'Job');

export async function addGpuNodes(stack, names, machine) {
  const machines = await Promise.all(
    [...names].map((name) => stack.addNode(name, { gpus: 1, slowGpuWork: true, ...machine })),
  );
  await stack.run('deployDevicePlugin', { minNodes: stack.machines.length });
  return machines;
}

export const podsOf = async (stack, app) =>
  (await stack.pods()).filter(
    ({ metadata, status }) => metadata.labels?.app === app && ['Pending', 'Running'].includes(status.phase),
  );

export const placesOf = async (stack, app) =>
  (await podsOf(stack, app))
    .flatMap((pod) => (isPodReady(pod) ? pod.spec.nodeName : []))
    .sort()
    .join('');

export const onNodes = (names) => ({
  nodeAffinity: {
    requiredDuringSchedulingIgnoredDuringExecution: {
      nodeSelectorTerms: [
        { matchExpressions: [{ key: 'kubernetes.io/hostname', operator: 'In', values: [...names] }] },
      ],
    },
  },
});

/** A Job with a pod on each of `nodes`. A pod that it loses is replaced at once, on any node of `mayUse`. */
export async function addGpuJob(stack, name, nodes, { mayUse = nodes, volumes } = {}) {
  const others = [...mayUse].filter((node) => !nodes.includes(node));
  await Promise.all(others.map((node) => stack.setCordon(node, true)));
  const spec = {
    restartPolicy: 'Never',
    terminationGracePeriodSeconds: 1,
    affinity: onNodes(mayUse),
    volumes,
    containers: [{ name, image: name, ...GPU }],
  };
  await stack.kube.create(Jobs, {
    metadata: { name, namespace: 'default' },
    spec: { parallelism: nodes.length, template: { metadata: { labels: { app: name } }, spec } },
  });
  await until(async () => (await placesOf(stack, name)) === nodes, name);
  await Promise.all(others.map((node) => stack.setCordon(node, false)));
}

export const endJob = (stack, name) =>
  stack.kube.patch(Jobs, { namespace: 'default', name }, { spec: { suspend: true } });

/** The pods that Slipway has evicted, in order. */
export const evictedBy = (stack) =>
  stack.proxy.requests
    .filter(({ url, status }) => url.includes('/eviction') && status < 300)
    .map(({ url, at }) => ({ pod: url.split('/').at(-2), at }));
