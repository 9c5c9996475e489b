import { setTimeout as sleep } from 'node:timers/promises';
import { NodeClaims, NodePools } from '../../src/activities/cluster/karpenter/kinds.js';
import { Plans, UPGRADER } from '../../src/activities/karpenter/upgrader.js';
import { defineKind, Secrets } from '../../src/kube/objects.js';
import { installKind } from './crds.js';
import { ROOT } from './processes.js';

export const CHART = `${ROOT}test/support/karpenter-chart`;
export const NodeClasses = defineKind('karpenter.linode.sh/v1alpha1', 'LinodeNodeClass');
export const KARPENTER_KINDS = [NodePools, NodeClaims, NodeClasses, Plans, Secrets];
export const LINUX = { key: 'kubernetes.io/os', operator: 'In', values: ['linux'] };
export const SECRETS = {
  linodeToken: 'f00dfeedc0ffee0123456789',
  rootPass: 'a "root" pass, wörd$1',
  token: 'K10deadbeef::node:joining-secret',
};

const toBase64 = (text) => Buffer.from(text).toString('base64');
export const formsOf = (secret) => [
  secret,
  JSON.stringify(secret).slice(1, -1),
  toBase64(secret),
  toBase64(toBase64(secret)),
];

export async function installKarpenterKinds(stack) {
  await stack.namespace('cattle-system');
  await installKind(stack, Plans, 'upgrade-plan.yaml');
  for (const kind of [NodePools, NodeClaims]) await installKind(stack, kind, 'karpenter.yaml', 'Cluster');
}

export function putPlan(stack, ...matchExpressions) {
  const spec = {
    concurrency: 10,
    version: 'latest',
    upgrade: { image: 'agent' },
    nodeSelector: { matchExpressions: [LINUX, ...matchExpressions] },
  };
  return stack.apply({ apiVersion: Plans.apiVersion, kind: 'Plan', metadata: UPGRADER, spec }, 'rancher');
}

export const planTerms = async (stack) => (await stack.kube.find(Plans, UPGRADER)).spec.nodeSelector.matchExpressions;

/** The files end as `echo` and Windows leave them. */
export function karpenterInput(stack, more = {}) {
  return {
    chart: CHART,
    linodeToken: { file: stack.file('linode-token', `${SECRETS.linodeToken}\n`) },
    rootPassword: { file: stack.file('root-password', `\uFEFF${SECRETS.rootPass}\r\n`) },
    join: { token: { file: stack.file('join-token', SECRETS.token) } },
    regions: ['de-fra-2'],
    nodeClass: { imageName: 'linode/ubuntu22.04', rke2Version: 'v1.30.7+rke2r1' },
    nodePools: [{ limits: { cpu: 8 } }],
    upgrader: { settle: '1ms' },
    ...more,
  };
}

export function setConditions(stack, kind, name, statuses, observedGeneration = undefined) {
  const conditions = Object.entries(statuses).map(([type, value]) => {
    const [status, reason = type] = value.split(' ');
    return { type, status, reason, message: '', observedGeneration, lastTransitionTime: new Date().toISOString() };
  });
  return stack.kube.patch(kind, { name }, { status: { conditions } }, { subresource: 'status' });
}

export function addClaim(stack, name, metadata = {}) {
  const nodeClassRef = { group: 'karpenter.linode.sh', kind: 'LinodeNodeClass', name: 'default' };
  return stack.kube.create(NodeClaims, {
    metadata: { name, labels: { 'karpenter.sh/nodepool': 'default' }, ...metadata },
    spec: { nodeClassRef, requirements: [] },
  });
}

/** Stands in for Karpenter's controller, as far as it calls each pool Ready. */
export function playKarpenter(stack) {
  const controller = { isOn: true, isStopped: false, stop: () => ((controller.isStopped = true), running) };
  async function run() {
    for (; !controller.isStopped; await sleep(100)) {
      const pools = controller.isOn ? await stack.kube.list({ kind: NodePools }).catch(() => []) : [];
      for (const { metadata, status } of pools) {
        if (status?.conditions?.[0]?.observedGeneration !== metadata.generation)
          await setConditions(stack, NodePools, metadata.name, { Ready: 'True' }, metadata.generation).catch(() => {});
      }
    }
  }
  const running = run();
  return controller;
}
