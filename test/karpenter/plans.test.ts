import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { chooseRke2Version } from '../../src/activities/karpenter/install.js';
import { chooseJoinUrl, readSecretText, serverFromNodes } from '../../src/activities/karpenter/join.js';
import { redact } from '../../src/activities/karpenter/redact.js';
import { mergeRke2Config, textSetting } from '../../src/activities/karpenter/rke2-config.js';
import { planExclusion } from '../../src/activities/karpenter/upgrader.js';
import { catalogue } from '../../src/contracts/catalogue.js';
import { validate } from '../../src/contracts/validate.js';
import { formsOf, karpenterInput, LINUX } from '../support/karpenter.js';
import { CONTROL_PLANE } from '../support/stack.js';

const node = (name, labels = {}, { version = '', annotations = {} } = {}) => ({
  metadata: { name, labels: { 'kubernetes.io/os': 'linux', ...labels }, annotations },
  status: {
    conditions: [{ type: 'Ready', status: 'True' }],
    nodeInfo: { kubeletVersion: version },
    addresses: [{ type: 'InternalIP', address: 'fd00::1' }],
  },
});

describe("RKE2's config", () => {
  const merge = (files) =>
    mergeRke2Config(new Map(Object.entries(files).map(([name, text]) => [name, Buffer.from(text)])), 'w1');

  it('is the main file, then the drop-ins by name', () => {
    const config = merge({
      'config.yaml.d/99-x.yml': 'token: last\nnode-label+: c',
      'config.yaml.d/50-rancher.yaml': '{\n  "token": "middle",\n  "node-label": ["b"]\n}',
      'config.yaml.d/99-z.yaml.bak': 'token: ignored',
      'config.yaml': 'token: first\nnode-label: [a]\nserver: https://s:9345',
    });
    expect(config).toEqual({ token: 'last', 'node-label': ['b', 'c'], server: 'https://s:9345' });
  });

  it('gives the last value, whatever it holds and in whatever order the files are read', () => {
    fc.assert(
      fc.property(fc.array(fc.stringMatching(/^[!-~]+$/), { minLength: 1, maxLength: 9 }), (tokens) => {
        const files = tokens.map((token, index) => [`config.yaml.d/${index}.yaml`, JSON.stringify({ token })]);
        expect(textSetting(merge(Object.fromEntries(files.toReversed())), 'token')).toBe(tokens.at(-1));
      }),
    );
  });

  it('is never quoted when it is broken', () => {
    expect(() => merge({ 'config.yaml': '{"token": "hidden-words"' })).toThrow(
      /^config.yaml on w1 is not valid(?!.*hidden)/,
    );
  });
});

it('redacts each form of a secret, also when it is cut', () => {
  fc.assert(
    fc.property(fc.stringMatching(/^[!-~]{11,40}$/), fc.nat(3), (secret, index) => {
      const form = formsOf(secret)[index];
      expect(redact(`ü ${form} ü ${form.slice(0, 9)}…`, [secret])).toBe('ü [redacted] ü [redacted]…');
    }),
  );
});

it("finds the join address and the version on the cluster's nodes", () => {
  const first = node('cp', { [CONTROL_PLANE]: 'true' }, { version: 'v1.30.10+rke2r1' });
  const told = node(
    'w',
    {},
    {
      version: 'v1.29.1+rke2r1',
      annotations: { 'rke2.io/node-args': '["agent","--server","https://s:9345","--token","********"]' },
    },
  );
  expect([serverFromNodes([first]), serverFromNodes([first, told])]).toEqual([
    'https://[fd00::1]:9345',
    'https://s:9345',
  ]);
  const older = node('cp2', { [CONTROL_PLANE]: 'true' }, { version: 'v1.30.9+rke2r1' });
  expect(chooseRke2Version([first, told, older])).toBe('v1.30.9+rke2r1');
  expect(() => chooseRke2Version([first], 'v1.31.0+rke2r1')).toThrow('newer than the control plane');
});

it('refuses a selector that drops a Rancher node or keeps a Karpenter node', () => {
  const plan = { metadata: {}, spec: { nodeSelector: { matchExpressions: [LINUX] } } };
  const typed = (name, type, more = {}) => node(name, { 'node.kubernetes.io/instance-type': type, ...more });
  const bought = (type) => typed('bought', type, { 'karpenter.sh/nodepool': 'default' });
  const windows = node('windows', { 'kubernetes.io/os': 'windows' });
  expect(planExclusion(plan, [typed('a', 'rke2'), bought('g6'), windows], 'instanceType')).toHaveLength(2);
  expect(() => planExclusion(plan, [typed('a', 'g6')], 'instanceType')).toThrow('would not upgrade a');
  expect(() => planExclusion(plan, [bought('rke2')], 'instanceType')).toThrow('would still run on bought');
  expect(planExclusion(plan, [typed('a', 'g6'), bought('rke2')], 'nodePool')).toHaveLength(2);
});

it.each([
  [{ nodePools: [{}] }, 'nodePools[0].limits: is required'],
  [{ nodePools: [{ limits: { cpu: 0.5 } }] }, 'nodePools[0].limits.cpu'],
  [{ nodePools: [{ limits: { cpu: 1 }, expireAfter: '30d' }] }, 'nodePools[0].expireAfter'],
  [{ nodePools: [{ limits: { cpu: 1 }, taints: ['gpu'] }] }, 'nodePools[0].taints[0]'],
  [{ regions: ['not a zone!'] }, 'regions[0]'],
  [{ linodeToken: 'plain' }, 'linodeToken'],
  [{ chart: '--post-renderer=x' }, 'chart'],
  [{ chart: 'oci://user:password@example.com/chart' }, 'chart'],
  [{ values: { rancherLinode: { cluster: { rootPass: 'x' } } } }, 'values.rancherLinode.cluster.rootPass: is a secret'],
])('refuses %j by its field', (more, words) => {
  const input = { cluster: { inCluster: true }, ...karpenterInput({ file: (name) => name }, more) };
  expect(() => validate(catalogue.installKarpenter.input, input)).toThrow(words);
});

it("joins through a control-plane machine of Rancher's, and first through a Ready one", () => {
  const plan = (name, role, metadata) => ({
    metadata: {
      name,
      labels: { [`rke.cattle.io/${role}-role`]: 'true' },
      annotations: { 'rke.cattle.io/join-url': `https://${name}:9345` },
      ...metadata,
    },
  });
  const plans = [
    plan('a', 'worker'),
    plan('b', 'etcd'),
    plan('c', 'control-plane', { deletionTimestamp: 'now' }),
    plan('d', 'control-plane'),
    plan('e', 'control-plane'),
  ];
  const ready = (address) => ({
    status: { addresses: [{ address }], conditions: [{ type: 'Ready', status: 'True' }] },
  });
  expect([chooseJoinUrl(plans, ['a', 'b', 'c', 'e'].map(ready)), chooseJoinUrl(plans, [])]).toEqual([
    'https://e:9345',
    'https://d:9345',
  ]);
});

it('refuses a secret whose file is not Unicode, and reads one in UTF-16', async () => {
  const read = (bytes) => readSecretText({ readSecret: async () => bytes, signal: {} }, 'rootPassword', {});
  expect(await read(Buffer.from('\uFEFFpässword\r\n', 'utf16le'))).toBe('pässword');
  await expect(read(Buffer.from('pässword', 'latin1'))).rejects.toThrow('rootPassword: must be saved as UTF-8');
});
