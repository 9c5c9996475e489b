// What Slipway reads from clusters and nodes, where anyone may have edited it.
import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { parse, stringify } from 'yaml';
import { parseHostPki } from '../../src/activities/certs/host-pki.js';
import { statusEntry } from '../../src/activities/cluster/control-plane/kubeadm-config.js';
import { configMapFor } from '../../src/activities/cluster/gpus/sharing.js';
import { parseClaims } from '../../src/activities/cluster/gpus/stack/claims.js';
import { parseRecord } from '../../src/activities/cluster/gpus/stack/record.js';
import { HOLDERS } from '../../src/activities/endpoint/config-maps.js';
import { readUpgrade, withRecord } from '../../src/activities/gpu/plugin/upgrade-record.js';
import { resolveSpec } from '../../src/activities/gpu/stack/spec.js';
import { splitImage } from '../../src/contracts/gpu.js';
import { canonical } from '../../src/contracts/text.js';
import { parseDocument } from '../../src/credentials/documents.js';
import { proxyFor } from '../../src/kube/proxy.js';

const name = fc.stringMatching(/^[a-z][a-z0-9-]{0,12}[a-z0-9]$/);
const always = (...parts) => fc.assert(fc.property(...parts));
const metadata = { name: 'gpu-record', namespace: 'a', labels: { 'slipway.dev/gpu-stack': 'gpu' } };

it('a document reads the same in each encoding, with either line end', () => {
  const encodings = [
    (text) => Buffer.from(text),
    (text) => Buffer.from(`\uFEFF${text}`),
    (text) => Buffer.from(`\uFEFF${text}`, 'utf16le'),
    (text) => Buffer.from(`\uFEFF${text}`, 'utf16le').swap16(),
  ];
  const value = fc.dictionary(name, fc.oneof(fc.string({ unit: 'grapheme' }), fc.integer(), fc.array(name)), {
    noNullPrototype: true,
  });
  const write = fc.constantFrom(stringify, (one) => JSON.stringify(one, null, 2));
  always(value, write, fc.constantFrom(...encodings), fc.constantFrom('\n', '\r\n'), (one, toText, encode, end) => {
    expect(parseDocument(encode(toText(one).replaceAll('\n', end)), 'it')).toEqual(one);
  });
});

it('an upgrade record reads back as it is written', () => {
  always(fc.dictionary(name, fc.tuple(fc.nat(), fc.nat(), fc.nat(), name)), (nodes) => {
    expect(readUpgrade(withRecord({ metadata, spec: {} }, nodes))).toEqual(nodes);
  });
});

const spec = JSON.parse(
  canonical(resolveSpec({ name: 'gpu', nodeSelector: 'a in (b)', toolkit: { distribution: 'k3s' } }, 'a', [], {})),
);
const inConfigMap =
  (key) =>
  ({ version, value }) => ({ metadata, data: { version: version?.toString(), [key]: value } });

/** The path of every value in a record. */
const pathsIn = (value) =>
  typeof value === 'object'
    ? Object.entries(value).flatMap(([key, inner]) => [[key], ...pathsIn(inner).map((path) => [key, ...path])])
    : [];

function withValueAt(whole, path, value) {
  const copy = structuredClone(whole);
  path.slice(0, -1).reduce((parent, key) => parent[key], copy)[path.at(-1)] = value;
  return copy;
}

describe.each([
  [
    'an upgrade record',
    { abc: [4, 8, 2, 'none'] },
    ({ version, value }) =>
      readUpgrade({
        metadata: { ...metadata, annotations: { 'slipway.dev/upgrade': `{"version":${version},"nodes":${value}}` } },
      }),
  ],
  ['a stack record', spec, (parts) => parseRecord(inConfigMap('spec')(parts)).spec],
  [
    'a list of claims',
    [{ name: 'gpu', namespace: 'a', selectors: spec.selectors }],
    (parts) => parseClaims(inConfigMap('claims')(parts)),
  ],
])('%s', (_, whole, read) => {
  const text = JSON.stringify(whole);
  const REFUSAL = expect.objectContaining({
    reason: 'UnknownRecord',
    message: expect.stringContaining('a/gpu-record'),
  });

  it('is read whole', () => expect(read({ version: 1, value: text })).toEqual(whole));

  it.each([2, undefined])('is refused by name in the version %s', (version) => {
    expect(() => read({ version, value: text })).toThrow(REFUSAL);
  });

  it('is refused when it is cut off anywhere', () => {
    always(fc.nat(text.length - 1), (length) => {
      expect(() => read({ version: 1, value: text.slice(0, length) })).toThrow(REFUSAL);
    });
  });

  it('is refused when any one value is lost', () => {
    for (const path of pathsIn(whole)) {
      const value = JSON.stringify(withValueAt(whole, path, null));
      expect(() => read({ version: 1, value }), path.join('.')).toThrow(REFUSAL);
    }
  });
});

it("a node's facts read the same in any order, among any other lines", () => {
  always(fc.uniqueArray(name), fc.array(fc.string()), fc.boolean(), (names, noise, isReversed) => {
    const lines = [
      ...names.flatMap((one) => [`key ${one}`, `manifest ${one} t\r`, `cert ${one} `]),
      ...noise.map((line) => `#${line}`),
    ];
    const { keys, manifests, certificates, wasInterrupted } = parseHostPki(
      (isReversed ? lines.reverse() : lines).join('\n'),
    );
    expect([new Set(keys), manifests, certificates, wasInterrupted]).toEqual([
      new Set(names),
      new Map(names.map((one) => [one, 't'])),
      new Map(names.map((one) => [one, undefined])),
      false,
    ]);
  });
});

it("kubeadm's list of endpoints loses one node and nothing else", () => {
  always(fc.dictionary(name, fc.record({ advertiseAddress: fc.ipV4() }), { minKeys: 1 }), (apiEndpoints) => {
    const [[node, { advertiseAddress: address }], ...others] = Object.entries(apiEndpoints);
    expect(statusEntry({ data: { ClusterStatus: stringify({ apiEndpoints, kind: 'x' }) } }, node)).toEqual({
      address,
      rest: { apiEndpoints: Object.fromEntries(others), kind: 'x' },
    });
  });
});

it('a kubeconfig in a ConfigMap changes in its server alone', () => {
  const server = fc
    .oneof(
      fc.domain(),
      fc.ipV6().map((address) => `[${address}]`),
    )
    .map((host) => `https://${host}:6443`);
  const style = fc.constantFrom('PLAIN', 'QUOTE_DOUBLE', 'QUOTE_SINGLE');
  always(server, server, name, style, (from, to, other, defaultStringType) => {
    const config = (address) => ({
      clusters: [{ cluster: { 'tls-server-name': other, server: address }, name: other }],
    });
    const text = stringify(config(from), { defaultStringType, defaultKeyType: 'PLAIN', lineWidth: 0 });
    expect(parse(HOLDERS[0].rewrite(text, to))).toEqual(config(to));
  });
});

it("an image splits at its tag or digest, and never at its registry's port", () => {
  const pin = fc.constantFrom('', ':v1.2', '@sha256:ab', ':1@sha256:ab');
  always(fc.domain(), fc.constantFrom('', ':5000'), name, pin, (host, port, path, end) => {
    expect(Object.values(splitImage(`${host}${port}/${path}${end}`))).toEqual([`${host}${port}/${path}`, end]);
  });
});

it('NO_PROXY exempts a domain with its subdomains, and no name that only ends like it', () => {
  always(fc.domain(), name, (domain, label) => {
    const proxyOf = (host) =>
      proxyFor(new URL(`https://${host}`), undefined, { HTTPS_PROXY: 'p', NO_PROXY: `10.0.0.0/8, ${domain}` });
    fc.pre(URL.canParse(`https://${label}.${domain}`) && URL.canParse(`https://${label}${domain}`));
    expect([domain, `${label}.${domain}`, label + domain].map(proxyOf)).toEqual([undefined, undefined, 'http://p']);
  });
});

it("names a plugin's ConfigMap as the releases did, since another name would upgrade every plugin", () => {
  expect(configMapFor({ replicas: 4 }, { name: 'plugin' }).metadata.name).toBe('plugin-fa35fd95');
});
