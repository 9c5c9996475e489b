import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, describe, expect, it } from 'vitest';
import { parse, parseAllDocuments } from 'yaml';
import { prepare } from '../../src/client/identity.js';
import { inputOf, newProgram, wordsOf } from '../support/command-line.js';
import { karpenterInput } from '../support/karpenter.js';
import { slipway } from '../support/processes.js';

const dir = mkdtempSync(join(tmpdir(), 'slipway-test-'));
afterAll(() => rmSync(dir, { recursive: true }));
let serial = 0;
function save(content) {
  const path = join(dir, `file-${serial++}`);
  writeFileSync(path, content);
  return path;
}

describe('flags', () => {
  it.each(newProgram().commands.flatMap(({ examples }) => examples.filter((line) => line.startsWith('slipway'))))(
    'of the example %s are valid',
    async (line) => {
      const files = {
        'fleet.yaml': 'name: f\nclusters: [{ name: a, inCluster: true, labels: { env: prod } }]',
        'karpenter.yaml': JSON.stringify(karpenterInput({ file: (name) => name })),
        'fleet/': '/k',
        'input.yaml': '{}',
      };
      const words = wordsOf(line)
        .slice(1)
        .map((word) => (word in files ? save(files[word]) : word));
      await expect(inputOf(words)).resolves.not.toThrow();
    },
  );

  it('reach into sections, and override the file', async () => {
    const file = save('untaint: {nodes: [a]}\ndevicePlugin: {minNodes: 2, version: v0.17.4}');
    const line =
      'bring-up --untaint --untaint-taints a,b --untaint-taints c --device-plugin-min-nodes 3 --no-device-plugin-fail-on-init-error';
    expect(await inputOf(line, { file, reset: ['device-plugin-image'] })).toEqual({
      cluster: { kubeconfig: '/k' },
      devicePlugin: { minNodes: 3, version: 'v0.17.4', failOnInitError: false, image: null },
      untaint: { nodes: ['a'], taints: ['a', 'b', 'c'] },
    });
    expect(await inputOf('bring-up --no-untaint')).toEqual({ cluster: { kubeconfig: '/k' }, untaint: false });
  });
});

describe('an input file', () => {
  it.each(['verify: true', 'verify:', 'verify: {}'])('turns a section on with %s', async (line) => {
    const file = save(`${line}\ndevicePlugin: {timeSlicing: null}`);
    expect(await inputOf('bring-up', { file })).toMatchObject({ verify: {}, devicePlugin: { timeSlicing: null } });
  });

  it('gets the entries of a flag in its own map', async () => {
    const { set } = await inputOf('label a --set b=2', { file: save('set: {a: "1", b: "1"}') });
    expect(set).toEqual({ a: '1', b: '2' });
  });

  it.each([
    ['# Ours\ndevicePlugin:\n  minnodes: 2', ':3: devicePlugin.minnodes: unknown field. Did you mean minNodes?'],
    ['verify:\r\nminNodes: 2', ':2: minNodes: unknown field. Did you mean devicePlugin.minNodes?'],
    [
      'devicePlugin:\n\n  version: 0.17',
      ':3: devicePlugin.version: must be text, not a number. Put the value in quotes',
    ],
    ['apiTimeout: 1m', ':1: apiTimeout: unknown field. Did you mean api.timeout?'],
    ['cluster: ./gpu-1.yaml', ':1: cluster: must be a map. Write { kubeconfig: PATH }'],
    ['// Ours\n{"untaint": {"nodes": [\n"a",\n"B"]}}', ':4: untaint.nodes[1]: must be a Kubernetes name'],
    ['api: {}\ngpuStack:\n  dcgm: false', ':2: gpuStack.name: is required'],
  ])('has its line named in an error (%#)', async (content, words) => {
    const file = save(content);
    await expect(inputOf('bring-up', { file })).rejects.toThrow(file + words);
  });

  it("has its line named when it is a roll-out's", async () => {
    const flags = { clusters: save('/k'), inputFile: save('nodes: [a]\ntimout: 1s') };
    await expect(inputOf('roll-out --workflow drain', flags)).rejects.toThrow(
      `${flags.inputFile}:2: timout: unknown field. Did you mean timeout?`,
    );
  });

  const text = '# Our taints\ntaints:\n  - a:NoSchedule # why\n';
  it.each([
    ['a BOM', `\uFEFF${text}`],
    ['CRLF', text.replaceAll('\n', '\r\n')],
    ['CR', text.replaceAll('\n', '\r')],
    ['UTF-16 LE', Buffer.from(`\uFEFF${text}`, 'utf16le')],
    ['UTF-16 BE', Buffer.from(`\uFEFF${text}`, 'utf16le').swap16()],
    ['JSON comments', '// Our taints\n{"taints": ["a:NoSchedule"] /* why */}'],
    ["other tools' tags", "taints: !list [!!python/unicode 'a:NoSchedule']"],
    ['a merge key', '<<: {taints: [a:NoSchedule]}'],
    ['document marks', `---\n${text}---\n`],
    ['JSON', '{\n\t"taints": ["a:NoSchedule"]\n}'],
  ])('with %s reads like a clean one', async (_, content) => {
    expect((await inputOf('untaint', { file: save(content) })).taints).toEqual(['a:NoSchedule']);
  });

  const bomb = [...'abcdefghi'].map(
    (name, index, names) => `${name}: &${name} [${Array(9).fill(index ? `*${names[index - 1]}` : 'x')}]`,
  );
  it.each([
    [bomb.join('\n'), /aliases/],
    [`# ${'x'.repeat(5_000_000)}`, /larger than 4 MiB/],
    ['a: &a [*a]', /aliases/],
    ['['.repeat(4_000_000), /nesting exceeded/],
    [`a: [${'1,'.repeat(300_000)}]`, /more than 250,000 values/],
    ['a: *hunter2', /^(?!.*hunter2).*unidentified alias at line 1/],
    [`a: &a ${'x'.repeat(2_000_000)}\nb: [${'*a,'.repeat(300)}]`, /larger than 16 MiB, with its aliases/],
    ['taints: [a]\ntaints: [b]', /duplicate key at line 2/],
    ['taints: [a]\n---\ntaints: [b]', /several YAML documents/],
    ['', /must hold a map/],
    ['clusters: []\ncontexts: []', /is a kubeconfig/],
  ])('is refused with its cause (%#)', async (content, cause) => {
    await expect(inputOf('untaint', { file: save(content) })).rejects.toMatchObject({
      type: 'InvalidInput',
      message: expect.stringMatching(cause),
    });
  });
});

describe('the default id', () => {
  const kubeconfig = (server, ca) =>
    save(
      JSON.stringify({
        'current-context': 'd',
        contexts: [{ name: 'd', context: { cluster: 'd', user: 'd' } }],
        users: [{ name: 'd' }],
        clusters: [{ name: 'd', cluster: { server, 'certificate-authority-data': ca } }],
      }),
    );
  const idOf = async (input, workflow = 'untaint') => (await prepare(workflow, input)).defaultId;
  const cluster = (ca = 'one', server = 'https://127.0.0.1:6443') => ({ kubeconfig: kubeconfig(server, ca) });

  it('is the same for the same work', async () => {
    expect(await idOf({ cluster: cluster(), nodes: ['a', 'b'], timeout: '1s' })).toBe(
      await idOf({ cluster: cluster(), nodes: ['b', 'a'], dryRun: false }),
    );
    expect(await idOf({ cluster: { ...cluster('one'), name: 'x' } })).toBe(
      await idOf({ cluster: { ...cluster('two'), name: 'x' } }),
    );
  });

  it('differs by workflow, server, CA, nodes and dry run', async () => {
    const inputs = [
      {},
      { cluster: cluster('two') },
      { cluster: cluster('one', 'https://a') },
      { nodes: ['a'] },
      { nodeSelector: 'a' },
      { dryRun: true },
    ];
    const ids = await Promise.all([
      ...inputs.map((input) => idOf({ cluster: cluster(), ...input })),
      idOf({ cluster: cluster() }, 'bringUp'),
    ]);
    expect(new Set(ids).size).toBe(7);
  });
});

describe('the command', () => {
  it.each([
    [['untaint', '--kubeconfig', '/k', '--nodes', ''], /--nodes, item 1: must be/],
    [['untaint', '--kubeconfig', '/k', '--node-selector', ''], /--node-selector: must not be empty/],
    [['untaint', '--kubeconfig', ''], /--kubeconfig: must not be empty/],
    [['untaint', '--kubeconfig', '/k', '--detach'], /--detach needs/],
    [['untaint', '--kubeconfig', save('a: [')], /not valid YAML/],
    [['untaint', '--tains', 'a'], /Did you mean --taints/],
    [['untaint'], /No cluster is given/],
    [['rbac', 'nope'], /not a workflow/],
  ])('exits 2 for %j, and starts nothing', async (args, words) => {
    const { code, stderr } = await slipway(args, { env: { HOME: dir, SLIPWAY_STATE_DIR: '/dev/null/unusable' } }).done;
    expect([code, stderr]).toEqual([2, expect.stringMatching(words)]);
  });

  it.each([
    [['drain', '--bogus', '--json'], JSON.parse, 'BadArgument'],
    [['-o=json', 'drain', '--kubeconfig', '/k'], JSON.parse, 'BadField'],
    [['status', '-oyaml'], parse, 'BadArgument'],
    [['nope', '--output', 'json'], JSON.parse, 'BadArgument'],
  ])('prints the failure of %j as data', async (args, read, reason) => {
    const { code, stdout } = await slipway(args).done;
    expect([code, read(stdout).failure]).toMatchObject([2, { type: 'InvalidInput', reason }]);
  });

  it('exits 2 for a bad setting of the worker', async () => {
    const { code, stderr } = await slipway(['worker'], { env: { SLIPWAY_ALLOW_IN_CLUSTER: 'maybe' } }).done;
    expect([code, stderr]).toEqual([2, expect.stringContaining('SLIPWAY_ALLOW_IN_CLUSTER must be true or false')]);
  });

  it('prints its version, a schema and permissions', async () => {
    const [version, schema, rbac] = await Promise.all(
      [['version'], ['schema', 'wait-for-api'], ['rbac', 'untaint', '--service-account', 'ci/job']].map(
        (args) => slipway(args).done,
      ),
    );
    expect(version.stdout).toMatch(/^\d+\.\d+\.\d+\n$/);
    expect(JSON.parse(schema.stdout)).toMatchObject({
      required: ['cluster'],
      additionalProperties: false,
      properties: { timeout: { default: '5m' } },
    });
    expect(parseAllDocuments(rbac.stdout).map((document) => document.toJS())).toMatchObject([
      {
        kind: 'ClusterRole',
        rules: [
          { apiGroups: [''], resources: ['nodes'], verbs: ['get', 'list', 'patch', 'watch'] },
          { resources: ['deviceclasses'], verbs: ['list'] },
          { resources: ['devicetaintrules'], verbs: ['list'] },
          { resources: ['resourceslices'], verbs: ['list', 'watch'] },
        ],
      },
      { kind: 'ClusterRoleBinding', subjects: [{ kind: 'ServiceAccount', namespace: 'ci', name: 'job' }] },
      { kind: 'Role', metadata: { namespace: 'default' }, rules: [{ resources: ['events'], verbs: ['create'] }] },
      { kind: 'RoleBinding' },
      { kind: 'Role', metadata: { namespace: 'kube-system' }, rules: [{ resources: ['namespaces'], verbs: ['get'] }] },
      { kind: 'RoleBinding' },
    ]);
  });
});
