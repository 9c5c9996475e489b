import fc from 'fast-check';
import { expect, it } from 'vitest';
import { parse } from 'yaml';
import { HOLDERS } from '../../src/activities/endpoint/config-maps.js';
import { findBackends, planBalancer } from '../../src/activities/endpoint/haproxy.js';
import { catalogue } from '../../src/contracts/catalogue.js';
import { CONTROL_PLANE } from '../support/stack.js';

const node = (address) => ({
  metadata: { name: 'cp', labels: { [CONTROL_PLANE]: '' } },
  status: { addresses: [{ type: 'InternalIP', address }] },
});
const planFor = (addresses) => planBalancer(findBackends(addresses.map(node), 6443), { image: 'haproxy', port: 6444 });

it("has one config whatever the nodes' order, and one manifest whatever the nodes", () => {
  fc.assert(
    fc.property(fc.uniqueArray(fc.oneof(fc.ipV4(), fc.ipV6()), { minLength: 1 }), (addresses) => {
      const plan = planFor(addresses);
      expect(planFor(addresses.toReversed())).toEqual(plan);
      expect([plan.config.match(/^ {2}server \S+ (\[.+\]|[\d.]+):6443$/gm).length, plan.manifest]).toEqual([
        addresses.length,
        planFor(['::1']).manifest,
      ]);
    }),
  );
  expect(() => planFor(['10.0.0.1\n  bind *:80'])).toThrow('no valid InternalIP');
});

it('rewrites only the address in a ConfigMap, and only once', () => {
  const [proxy, kubeadm] = HOLDERS;
  const config = kubeadm.rewrite('a: 1\r\ncontrolPlaneEndpoint: old:6443\r\n', 'https://[::1]:6444');
  expect([parse(config), kubeadm.rewrite(config, 'https://[::1]:6444')]).toEqual([
    { a: 1, controlPlaneEndpoint: '[::1]:6444' },
    config,
  ]);
  expect(proxy.rewrite('- cluster:\n    server: "https://old"\n    tls-server-name: x\n', 'https://new')).toBe(
    '- cluster:\n    server: "https://new"\n    tls-server-name: x\n',
  );
});

it.each(['http://a', 'https://a/path', 'https://a:70000', 'https://a|b', 'https://a&', 'a:6443', ''])(
  'refuses the server "%s"',
  (server) => {
    const { error } = catalogue.setKubeconfigServer.input.safeParse({
      cluster: { inCluster: true },
      nodes: ['a'],
      server,
    });
    expect(error.issues[0].path).toEqual(['server']);
  },
);
