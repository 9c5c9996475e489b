import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { parse } from 'yaml';
import { catalogue } from '../../src/contracts/catalogue.js';
import { duration, formatMs, toMs } from '../../src/contracts/duration.js';
import { splitImage } from '../../src/contracts/gpu.js';
import { formatRequirements, parseSelector, satisfies } from '../../src/contracts/selectors.js';
import { EFFECTS, formatTaint, parseTaint } from '../../src/contracts/taints.js';
import { clip, escapeMarkdown } from '../../src/contracts/text.js';
import { validate } from '../../src/contracts/validate.js';
import { parseDocument } from '../../src/credentials/documents.js';
import { parseKubeconfig } from '../../src/credentials/kubeconfig.js';
import { proxyFor } from '../../src/kube/proxy.js';

const name = fc.stringMatching(/^[A-Za-z0-9]([-\w.]{0,8}[A-Za-z0-9])?$/);
const key = fc.tuple(fc.constantFrom('', 'example.com/'), name).map((parts) => parts.join(''));
const noise = fc.string({ unit: fc.constantFrom(...'ab=:-/,()! <>', 'in', 'NoSchedule') });

/** Any text is either understood or refused in words. */
const neverCrashes = (parse) =>
  fc.assert(
    fc.property(noise, (text) => {
      try {
        parse(text);
      } catch (error) {
        expect(error).toBeInstanceOf(SyntaxError);
      }
    }),
  );

describe('taints', () => {
  it('read back as they are written', () => {
    const taint = fc.record(
      { key, value: name, effect: fc.constantFrom(...EFFECTS) },
      { requiredKeys: ['key', 'effect'] },
    );
    fc.assert(
      fc.property(
        taint,
        fc.boolean(),
        (given, remove) =>
          void expect(parseTaint(formatTaint(given) + (remove ? '-' : ''))).toEqual({ ...given, remove }),
      ),
    );
    neverCrashes(parseTaint);
  });

  it.each([
    'k=v',
    'k=v-',
    'k:-',
    'a:b:NoSchedule',
    'a=b=c:NoSchedule',
    'k:noschedule',
    'Example.com/k',
    'k=a/b:NoSchedule',
    '',
  ])('refuse %j', (text) => {
    expect(() => parseTaint(text)).toThrow('is not a taint');
  });
});

describe('selectors', () => {
  it('read back as they are written', () => {
    const term = fc.oneof(
      fc.record({ key, operator: fc.constantFrom('Exists', 'DoesNotExist') }),
      fc.record({
        key,
        operator: fc.constantFrom('In', 'NotIn'),
        values: fc.array(name, { minLength: 1, maxLength: 3 }),
      }),
      fc.record({ key, operator: fc.constantFrom('Gt', 'Lt'), values: fc.nat().map((number) => [String(number)]) }),
    );
    fc.assert(
      fc.property(
        fc.array(term, { minLength: 1 }),
        (terms) => void expect(parseSelector(formatRequirements(terms))).toEqual(terms),
      ),
    );
    neverCrashes(parseSelector);
  });

  it.each([
    ['pool == gpu, count>3', true],
    ['zone!=a,zone notin (a,b),!constructor', true],
    ['empty=', true],
    ['pool in (cpu)', false],
    ['count<4', false],
    ['zone', false],
  ])('%j matches: %s', (selector, expected) => {
    expect(satisfies({ pool: 'gpu', count: '4', empty: '' }, parseSelector(selector))).toBe(expected);
  });
});

it('durations read back as they are written, and need a unit', () => {
  fc.assert(
    fc.property(
      fc.integer({ min: 1, max: 1e6 }),
      (seconds) => toMs(duration.parse(formatMs(seconds * 1000))) === seconds * 1000,
    ),
  );
  expect([toMs('1.5h'), toMs('1m500ms')]).toEqual([5_400_000, 60_500]);
  expect([90, '90', '0s', '-1s', '5 m', '9999d'].filter((text) => duration.safeParse(text).success)).toEqual([]);
});

it.each([
  ['host:5000/plugin', 'host:5000/plugin', ''],
  ['host:5000/plugin:v1', 'host:5000/plugin', ':v1'],
  ['plugin:v1@sha256:ab', 'plugin', ':v1@sha256:ab'],
  ['plugin@sha256:ab', 'plugin', '@sha256:ab'],
])('the image %s splits', (image, repository, pin) => expect(splitImage(image)).toEqual({ repository, pin }));

it.each([
  ['https://api.example.com', 'example.com', false],
  ['https://example.com', '.example.com', true],
  ['https://notexample.com', 'example.com', true],
  ['https://api.example.com:6443', 'api.example.com:443', true],
  ['https://10.1.2.3:6443', 'a, 10.0.0.0/8', false],
  ['https://11.1.2.3', '10.0.0.0/8,10.0.0.0/99', true],
  ['https://[fd00::1]', 'fd00::/8', false],
  ['https://127.0.0.2', '', false],
  ['https://any', '*', false],
])('%s with NO_PROXY=%j is proxied: %s', (server, NO_PROXY, proxied) => {
  expect(proxyFor(new URL(server), undefined, { HTTPS_PROXY: 'proxy:3128', NO_PROXY })).toBe(
    proxied ? 'http://proxy:3128' : undefined,
  );
});

it('a damaged kubeconfig is read or refused, and never quoted', () => {
  const text =
    'users:\n- name: a\n  user: {token: "SECRET", exec: {args: [SECRET]}}\nclusters:\n- cluster:\n    server: SECRET\n';
  const damage = fc.tuple(
    fc.nat(text.length),
    fc.nat(4),
    fc.string({ unit: fc.constantFrom(...'{}[]:"&*!\t\n -|%@'), maxLength: 3 }),
  );
  fc.assert(
    fc.property(damage, ([at, cut, added]) => {
      try {
        parseKubeconfig(Buffer.from(text.slice(0, at) + added + text.slice(at + cut)), 'It', '/');
      } catch (error) {
        expect([error.type, error.message]).toEqual(['InvalidInput', expect.not.stringContaining('SECRET')]);
      }
    }),
  );
});

it('text never becomes Markdown', () => {
  fc.assert(fc.property(fc.string(), (text) => !/[[\]<>*_`\n]/.test(escapeMarkdown(text).replace(/\\./g, ''))));
});

it.each([
  ['untaint', { nodes: [] }, 'nodes: must not be empty'],
  ['untaint', { nodeSelector: {} }, 'nodeSelector: must not be empty'],
  ['untaint', { nodeSelector: ' ' }, 'nodeSelector: must not be empty'],
  ['untaint', { nodeSelector: null }, 'nodeSelector: expected string or map'],
  ['untaint', { nodeSelector: { gpu: true } }, 'nodeSelector.gpu: must be text'],
  ['untaint', { nodes: ['a'], nodeSelector: 'b' }, 'nodeSelector: cannot be combined with nodes'],
  ['untaint', { taints: [{ key: 'a', effect: 'NoSchedule-' }] }, 'taints[0].effect: has a trailing "-"'],
  ['untaint', { onlyGpuReady: true }, 'taints: is required with onlyGpuReady'],
  [
    'untaint',
    { cluster: { kubeconfig: 'apiVersion: v1\nusers: []' } },
    'cluster.kubeconfig: must be a path, not the content',
  ],
  ['untaint', { cluster: { kubeconfig: '/k', inCluster: true } }, 'cluster: must have exactly one of'],
  ['taint', { taints: ['a:NoSchedule'] }, 'nodes: is required'],
  ['taint', { nodes: ['n'], taints: ['a'] }, 'write a:NoSchedule to add it, or a- to remove it'],
  ['taint', { nodes: ['n'], taints: ['a:Bad'] }, 'taints[0]: "a:Bad" is not a taint'],
  ['taint', { nodes: ['n'], taints: ['a=1:NoSchedule', 'a=2:NoSchedule'] }, 'is added twice'],
  ['taint', { nodes: ['n'], taints: ['a:NoSchedule', 'a-'] }, 'is both added and removed'],
  ['label', { nodes: ['n'] }, 'set: is required'],
  ['drain', {}, 'nodes: is required'],
  ['bringUp', { devicePlugin: {}, gpuStack: { name: 'a' } }, 'gpuStack: cannot be combined with devicePlugin'],
  ['waitForApi', { timeout: 300 }, 'timeout: must be a duration'],
  ['bringUp', { untaint: true }, 'untaint: expected object or false'],
  [
    'bringUp',
    { devicePlugin: { version: '0.17.0' } },
    'devicePlugin.version: must be a release tag that starts with "v"',
  ],
  ['deployDevicePlugin', { image: 'a/b:v1.0.0', version: 'v2.0.0' }, 'version: cannot be combined with an image'],
  ['deployDevicePlugin', { timeSlicing: { replicas: 1 } }, 'timeSlicing.replicas: must be 2 or more'],
])('%s refuses %j by name', (workflow, input, message) => {
  expect(() => validate(catalogue[workflow].input, { cluster: { kubeconfig: '/k' }, ...input })).toThrow(message);
});

it('clips whole characters, and lets none turn the direction of writing', () => {
  const characters = ['a', 'é', 'e\u0301', '😀', '👩‍👩‍👧', '🇩🇪'];
  fc.assert(
    fc.property(
      fc.array(fc.constantFrom(...characters), { maxLength: 20 }),
      fc.integer({ min: 2, max: 40 }),
      (parts, most) => {
        const clipped = clip(`\u202e${parts.join('\u2066')}`, most);
        const prefixes = parts.map((_, count) => `${parts.slice(0, count).join('')}…`);
        expect([...prefixes, parts.join('')]).toContain(clipped);
        expect(clipped.length).toBeLessThanOrEqual(most);
      },
    ),
  );
});

it('reads a plain scalar as another parser of YAML 1.2 does', () => {
  const pieces = ['0', '1', '9', '-', '+', '.', '_', 'e', '0x', '0o', '0b', 'F', ':1', 'true', 'null', 'no', '~'];
  const scalars = fc.array(fc.constantFrom(...pieces), { minLength: 1, maxLength: 4 }).map((parts) => parts.join(''));
  fc.assert(
    fc.property(scalars, (scalar) => {
      fc.pre(scalar !== '-');
      const text = `a: ${scalar}`;
      expect(JSON.stringify(parseDocument(Buffer.from(text), 'It'))).toBe(JSON.stringify(parse(text)));
    }),
    { numRuns: 2000, examples: [['0b101'], ['-.5'], ['-0x1F'], ['1_000']] },
  );
});
