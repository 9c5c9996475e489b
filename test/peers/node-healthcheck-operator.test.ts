import { setTimeout as sleep } from 'node:timers/promises';
import { expect, it } from 'vitest';
import { defineKind, nameOf } from '../../src/kube/objects.js';
import { installKind } from '../support/crds.js';
import { describePeer } from '../support/peers.js';
import { blocked } from '../support/stack.js';

const [Remediations, Templates] = ['Dummy', 'DummyTemplate'].map((kind) =>
  Object.assign(defineKind('example.com/v1', kind), { plural: `${kind.toLowerCase()}s` }),
);

describePeer('node-healthcheck-operator', (peer, stack) => {
  const begin = (name) => stack.begin('maintainNodes', { nodes: [name], action: { manual: {} } });
  const remediated = async () => (await stack.kube.list({ kind: Remediations })).map(nameOf);

  it('keeps it off a node that is down for its work, and waits for a node that it has', async () => {
    await Promise.all([...'abc'].map((name) => stack.addNode(name)));
    await Promise.all([Remediations, Templates].map((kind) => installKind(stack, kind)));
    await peer.installCrds('config/crd/bases');
    const template = { apiVersion: Templates.apiVersion, kind: Templates.kind, namespace: 'default', name: 'dummy' };
    await stack.kube.create(Templates, {
      metadata: { namespace: 'default', name: 'dummy' },
      spec: { template: { spec: {} } },
    });
    await stack.apply({
      apiVersion: 'remediation.medik8s.io/v1alpha1',
      kind: 'NodeHealthCheck',
      metadata: { name: 'all' },
      spec: {
        selector: { matchLabels: { 'kubernetes.io/os': 'linux' } },
        minHealthy: 1,
        remediationTemplate: template,
        unhealthyConditions: [{ type: 'Ready', status: 'Unknown', duration: '5s' }],
      },
    });
    await stack.apply({ apiVersion: 'v1', kind: 'Namespace', metadata: { name: 'medik8s-leases' } });
    const flags = ['--leader-elect=false', '--metrics-bind-address=0', '--health-probe-bind-address=0'];
    peer.start(flags, { DEPLOYMENT_NAMESPACE: 'kube-system' });

    const run = await begin('a');
    await blocked(run, 'Person');
    for (const name of 'ab') await stack.kubelet.setUp(name, false);
    await expect.poll(remediated, { timeout: 90_000 }).toEqual(['b']);
    const second = await begin('b');
    await blocked(second, 'OtherTool', 'Medik8s');
    await sleep(15_000);
    expect([await remediated(), await stack.isCordoned('b')]).toEqual([['b'], false]);

    for (const name of 'ab') await stack.kubelet.setUp(name, true);
    await run.nodeDone('a');
    await run.result();
    await blocked(second, 'Person');
    expect(await remediated()).toEqual([]);
  });
});
