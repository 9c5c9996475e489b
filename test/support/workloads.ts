import { Budgets, defineKind } from '../../src/kube/objects.js';
import { until } from './processes.js';

export const ReplicaSets = defineKind('apps/v1', 'ReplicaSet');
export const StatefulSets = defineKind('apps/v1', 'StatefulSet');

/** Pods of a real controller, on whichever nodes take them. Resolves when they are Ready. */
export async function addWorkload(
  stack,
  name,
  replicas,
  { kind = ReplicaSets, container = {}, metadata: ofPods, ...pod } = {},
) {
  const [metadata, labels] = [{ name, namespace: 'default' }, { app: name }];
  const template = {
    metadata: { ...ofPods, labels: { ...labels, ...ofPods?.labels } },
    spec: { containers: [{ name: 'main', image: 'app', ...container }], ...pod },
  };
  await stack.kube.create(kind, { metadata, spec: { replicas, selector: { matchLabels: labels }, template } });
  await until(async () => (await stack.kube.find(kind, metadata)).status.readyReplicas === replicas, name, 90_000, 50);
}

export async function setBudget(stack, name, minAvailable, app = name) {
  const metadata = { name, namespace: 'default' };
  await stack.apply({
    apiVersion: 'policy/v1',
    kind: 'PodDisruptionBudget',
    metadata,
    spec: { minAvailable, selector: { matchLabels: { app } } },
  });
  await until(async () => {
    const budget = await stack.kube.find(Budgets, metadata);
    return budget.status.observedGeneration === budget.metadata.generation;
  }, `the budget ${name}`);
}

/** A node with one pod, which the budget of the node's name keeps there. */
export async function addHeldNode(stack, name, machine = {}) {
  const host = await stack.addNode(name, machine);
  await addWorkload(stack, name, 1, { nodeSelector: { 'kubernetes.io/hostname': name } });
  await setBudget(stack, name, 1);
  return host;
}

export async function podsOn(stack, node) {
  return (await stack.pods()).filter(({ spec }) => spec.nodeName === node).map(({ metadata }) => metadata.name);
}
