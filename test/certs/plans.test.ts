import { execFileSync } from 'node:child_process';
import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import fc from 'fast-check';
import { afterAll, describe, expect, it } from 'vitest';
import { parse, stringify } from 'yaml';
import { LEAVES, parseHostPki } from '../../src/activities/certs/host-pki.js';
import { issueLeaf, throwawayIssuer } from '../../src/activities/certs/issue.js';
import { planRenewal } from '../../src/activities/certs/renewal-plan.js';
import { readCertificates } from '../../src/activities/cluster/control-plane/x509.js';
import { ROOT } from '../support/processes.js';

const { cert } = await issueLeaf(await throwawayIssuer('ca'), 'leaf', ['leaf']);
const COMPONENTS = ['etcd', 'kube-apiserver', 'kube-controller-manager', 'kube-scheduler'];
const healthy = [
  ...LEAVES.map(({ file }) => `cert ${file} ${Buffer.from(cert).toString('base64')}`),
  ...['ca', 'etcd/ca', 'front-proxy-ca'].map((ca) => `key ${ca}`),
  ...COMPONENTS.map((component) => `manifest ${component}`),
];
const plan = (more, without = /^$/, renewNow = false) =>
  planRenewal(
    'cp',
    parseHostPki([...healthy.filter((line) => !without.test(line)), ...more].join('\n')),
    '30d',
    renewNow,
  );

describe('a renewal plan', () => {
  it('renews what is unreadable, and restarts what is owed', () => {
    expect(plan([])).toEqual({ files: [], components: [], hasStrays: false });
    expect(plan(['cert scheduler.conf', 'owed etcd'])).toMatchObject({
      files: ['scheduler.conf'],
      components: ['etcd', 'kube-scheduler'],
    });
    expect(plan(['interrupted'], /super-admin/).files).toHaveLength(10);
  });

  it('leaves a certificate that another issuer has made', async () => {
    const encode = (pem) => Buffer.from(pem).toString('base64');
    const { cert: foreign } = await issueLeaf(await throwawayIssuer('company'), 'leaf', ['leaf']);
    const { cert: ca } = await issueLeaf(await throwawayIssuer('root'), 'ca', ['ca']);
    const { files } = plan([`cert ca ${encode(ca)}`, `cert apiserver ${encode(foreign)}`], /^$/, true);
    expect(LEAVES.map(({ file }) => file).filter((file) => !files.includes(file))).toEqual(['apiserver']);
  });

  it('refuses an external CA and a component that it could not restart, but not an external etcd', () => {
    expect(() => plan([], /^key ca/, true)).toThrow('cp has no ca.key');
    expect(() => plan([], /^manifest kube-scheduler/, true)).toThrow('manifests/kube-scheduler.yaml');
    expect(plan([], /^(key|cert|manifest) etcd/, true).files).not.toContain('apiserver-etcd-client');
  });
});

it('finds the certificates of a bundle among any other text, with any line ends', () => {
  fc.assert(
    fc.property(fc.array(fc.string(), { maxLength: 4 }), fc.constantFrom('\n', '\r\n'), (noises, end) => {
      const bundle = noises
        .map((noise) => `${noise}\n${cert}`)
        .join('')
        .replaceAll('\n', end);
      expect(readCertificates(bundle)).toHaveLength(noises.length);
      expect(parseHostPki(noises.join('\n')).certificates.size).toBe(0);
    }),
  );
});

describe("the restart's script", () => {
  const dir = mkdtempSync(join(tmpdir(), 'slipway-test-'));
  mkdirSync(join(dir, 'manifests'));
  afterAll(() => rmSync(dir, { recursive: true }));
  const script = readFileSync(`${ROOT}src/activities/certs/restart-components.sh`, 'utf8')
    .replace('cd /etc/kubernetes', 'sync() { :; }')
    .replace('/dev/termination-log', 'result');
  function restart(text, file = 'manifests/etcd.yaml') {
    writeFileSync(join(dir, file), text);
    execFileSync('sh', ['-c', script, 'sh', '123', 'etcd'], { cwd: dir, stdio: 'pipe' });
    return parse(readFileSync(join(dir, 'manifests/etcd.yaml'), 'utf8'));
  }

  it('changes one annotation and nothing else, however the manifest is laid out', () => {
    const annotations = fc.constantFrom(
      {},
      { a: 'b' },
      { 'slipway.dev/restart': 'old' },
      { 'slipway.dev/restart': 'old', z: 'y' },
    );
    const metadata = fc
      .record(
        { name: fc.constant('etcd'), labels: fc.constant({ annotations: 'x' }), annotations },
        { requiredKeys: ['name'] },
      )
      .chain((fields) =>
        fc.shuffledSubarray(Object.entries(fields), { minLength: Object.keys(fields).length }).map(Object.fromEntries),
      );
    fc.assert(
      fc.property(
        metadata,
        fc.constantFrom(2, 4),
        fc.constantFrom('\n', '\r\n', '\n# note\n'),
        (metadata, indent, end) => {
          const pod = { kind: 'Pod', metadata, spec: { annotations: { keep: 'me' } } };
          const expected = {
            ...pod,
            metadata: { ...metadata, annotations: { ...metadata.annotations, 'slipway.dev/restart': '123' } },
          };
          expect(restart(stringify(pod, { indent }).replaceAll('\n', end))).toEqual(expected);
        },
      ),
      { numRuns: 60 },
    );
  });

  it('puts a stray manifest back, and leaves one that it cannot edit', () => {
    const flow = 'metadata:\n  annotations: {a: b}\nspec: {}\n';
    expect(() => restart(flow)).toThrow('block style');
    expect(readFileSync(join(dir, 'manifests/etcd.yaml'), 'utf8')).toBe(flow);
    rmSync(join(dir, 'manifests/etcd.yaml'));
    expect(restart('metadata:\n  name: stray\nspec: {}\n', 'etcd.yaml').metadata.name).toBe('stray');
  });
});
