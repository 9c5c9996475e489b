import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import fc from 'fast-check';
import { afterAll, describe, expect, it, vi } from 'vitest';
import { readFleet } from '../../src/cli/fleet-file.js';
import { fleetFile, overlay, schedulesOf } from '../../src/contracts/fleet-file.js';
import { inputOf } from '../support/command-line.js';

const dir = mkdtempSync(join(tmpdir(), 'slipway-test-'));
afterAll(() => rmSync(dir, { recursive: true }));
function save(content) {
  writeFileSync(join(dir, 'fleet.yaml'), content);
  return join(dir, 'fleet.yaml');
}

const FLEET = `name: prod
settings:
  maintainNodes: { nodeSelector: pool=gpu, maxUnavailable: 2, jobs: { timeout: 2h } }
  bringUp: { verify: true }
  rollOut: { maxParallel: 3 }
schedules:
  repair:
    every: 10m
    input:
      gpuRepair:
clusters:
  - { name: a, kubeconfig: configs/a.yaml, labels: { env: prod } }
  - name: b
    secret: { namespace: capi, name: bravo-kubeconfig }
    labels: { env: test }
    settings:
      maintainNodes: { maxUnavailable: 5 }
`;
const WITH_API = `${FLEET}clusterApi: { namespace: capi, selector: gpu=yes }\n`;
const inFleet = (line, content = FLEET) => inputOf(line, { fleet: save(content) });
const [A, B] = [
  { name: 'a', kubeconfig: join(dir, 'configs/a.yaml') },
  { name: 'b', secret: { namespace: 'capi', name: 'bravo-kubeconfig' } },
];

describe('a command', () => {
  it("takes its flags over the cluster's settings, and those over the shared ones", async () => {
    expect(await inFleet('maintain-nodes --cluster b --action-reboot --jobs-on-timeout skip')).toEqual({
      cluster: B,
      nodeSelector: 'pool=gpu',
      maxUnavailable: 5,
      jobs: { timeout: '2h', onTimeout: 'skip' },
      action: { reboot: {} },
    });
    expect(await inFleet('--cluster a bring-up')).toEqual({ cluster: A, verify: {} });
  });

  it("works only on the nodes that it names, and not on the settings' selector", async () => {
    const input = await inFleet('maintain-nodes gpu-1 --cluster a --action-reboot');
    expect([input.nodes, input.nodeSelector]).toEqual([['gpu-1'], undefined]);
  });

  it('rolls out over a selection, with the settings of each cluster', async () => {
    const line = 'roll-out --fleet FILE --workflow maintain-nodes --action-reboot'.replace('FILE', save(FLEET));
    const { clusters, input, maxParallel } = await inFleet(line);
    expect([maxParallel, input.maxUnavailable, clusters]).toEqual([
      3,
      2,
      [A, { ...B, input: { ...input, maxUnavailable: 5 } }],
    ]);
    expect((await inFleet(`${line} --cluster-selector env!=test`)).clusters).toEqual([A]);
  });

  it('never gets a listed cluster back from Cluster API', async () => {
    expect(await inFleet('roll-out --workflow wait-for-api --cluster-selector env=prod', WITH_API)).toMatchObject({
      clusters: [A],
      clusterApi: { namespace: 'capi', selector: 'gpu=yes,env=prod', except: ['a', 'b', 'bravo'] },
    });
    expect((await inFleet('wait-for-api --cluster c', WITH_API)).cluster.secret.name).toBe('c-kubeconfig');
  });

  it('looks at the whole fleet, but changes no cluster that nobody has named', async () => {
    vi.stubEnv('SLIPWAY_FLEET', save(FLEET));
    const withoutCluster = (line) => inputOf(line, { kubeconfig: undefined });
    expect(await withoutCluster('report --since 2h')).toMatchObject({
      workflow: 'fleetReport',
      clusters: [A, B],
      input: { since: '2h' },
      canary: 0,
    });
    await expect(withoutCluster('cordon gpu-1')).rejects.toThrow(
      'Give --cluster with a cluster of the fleet prod (a, b)',
    );
    expect((await inputOf('cordon gpu-1')).cluster).toEqual({ kubeconfig: '/k' });
  });

  it.each([
    ['cordon x --cluster bb', 'has no cluster "bb"'],
    ['cordon x --cluster a --context other', 'Give --cluster or --context, not both'],
    ['cluster-status --cluster-selector env=none', 'matches no cluster'],
    ['cluster-status --cluster-selector a=b=c', '--cluster-selector: '],
    ['roll-out --cluster-selector env=test --workflow maintain-nodes', '--action-…: must have exactly one'],
  ])('refuses %s', async (line, message) => {
    await expect(inFleet(line)).rejects.toThrow(message);
  });

  it('refuses an empty list of clusters, and does not take the whole fleet instead', async () => {
    vi.stubEnv('SLIPWAY_FLEET', save(FLEET));
    const wave = join(dir, 'wave.yaml');
    writeFileSync(wave, 'workflow: waitForApi\nclusters:\n#  - kubeconfig: /k\n');
    await expect(inputOf(`roll-out -f ${wave}`, { kubeconfig: undefined })).rejects.toThrow('clusters');
  });

  it("lets kubectl's current context choose no cluster", async () => {
    const contexts = ['staging', 'prod'].map((name) => ({ name, context: { cluster: 'c', user: 'u' } }));
    const clusters = [{ name: 'c', cluster: { server: 'https://a.test' } }];
    const users = [{ name: 'u', user: { token: 't' } }];
    writeFileSync(join(dir, 'both'), JSON.stringify({ 'current-context': 'prod', contexts, clusters, users }));
    const fleet = (more) => `name: f\nclusters:\n  - { name: staging, kubeconfig: both${more} }\n`;
    await expect(inFleet('cordon x --cluster staging', fleet(''))).rejects.toThrow(/clusters\[0\].*several contexts/);
    expect((await inFleet('cordon x --cluster staging', fleet(', context: staging'))).cluster.context).toBe('staging');
  });

  it('finds no fleet by itself', async () => {
    await expect(inputOf('cordon x --cluster a')).rejects.toThrow('--cluster needs a fleet file');
  });
});

describe('the file', () => {
  it('is the same however it was saved', async () => {
    const clean = await readFleet(save(FLEET));
    const forms = [
      `\uFEFF${FLEET.replaceAll('\n', '\r\n')}`,
      Buffer.from(`\uFEFF${FLEET}`, 'utf16le'),
      `---\n${FLEET}\n\n# end`,
      JSON.stringify(clean),
    ];
    for (const form of forms) expect(await readFleet(save(form))).toEqual(clean);
  });

  it.each([
    [
      'maxUnavailable: 5',
      'maxUnavailble: 5',
      /:17: clusters\[1\].settings.maintainNodes.maxUnavailble: .*Did you mean maxUnavailable/,
    ],
    ['timeout: 2h', 'timeout: 2 hours', /:3: settings.maintainNodes.jobs.timeout: /],
    ['bringUp:', 'bringup:', /:4: settings.bringup: .*Did you mean bringUp/],
    ['{ verify: true }', '{ cluster: { inCluster: true } }', /:4: .*cannot be a setting/],
    ['name: b', 'name: a', /:13: clusters\[1\].name: is the name of an earlier cluster/],
    ['gpuRepair:', 'gpuRepair: false', /:9: schedules.repair.input: must enable at least one/],
    ['every: 10m', 'every: 10m\n    cron: "0 3 * * *"', /:9: schedules.repair.cron: give every or cron/],
    ['labels: { env: test }', 'schedules: { repiar: false }', /:15: .*repiar: is not one of the fleet's schedules/],
    ['every: 10m', 'selector: env=prd', /:8: schedules.repair.selector: matches no cluster/],
    ['name: prod\n', '', /name: is required/],
  ])('names the line where %s became %s', async (from, to, message) => {
    await expect(readFleet(save(FLEET.replace(from, to)))).rejects.toThrow(message);
  });
});

it('gives each chosen cluster a schedule, and Cluster API one for all of its own', () => {
  const fleet = fleetFile.parse({
    name: 'f',
    clusterApi: { namespace: 'capi' },
    schedules: { repair: { every: '1m', selector: '!old', input: { gpuRepair: { maxFaulty: 2 } } } },
    clusters: [
      { ...A, schedules: { repair: { cron: '0 3 * * *', input: { gpuRepair: { gpusPerNode: 4 } } } } },
      { ...B, schedules: { repair: false } },
      { name: 'c', inCluster: true, labels: { old: '' } },
    ],
  });
  const [own, ofApi, ...others] = schedulesOf(fleet);
  expect([own, others]).toEqual([
    {
      id: 'f.a.repair',
      cluster: 'a',
      cron: '0 3 * * *',
      workflow: 'maintainCluster',
      input: { cluster: A, gpuRepair: { maxFaulty: 2, gpusPerNode: 4 } },
    },
    [],
  ]);
  expect(ofApi).toMatchObject({
    id: 'f.repair',
    every: '1m',
    workflow: 'rollOut',
    input: { clusterApi: { selector: '!old' } },
  });
});

it('keeps every value of the top layer, and changes no layer', () => {
  const key = fc.constantFrom('a', 'b', 'nodes', 'nodeSelector', 'action', 'constructor');
  const { layer } = fc.letrec((tie) => ({
    layer: fc.dictionary(
      key,
      fc.oneof({ maxDepth: 3 }, fc.nat(), fc.constant(false), fc.array(fc.nat()), tie('layer')),
      { noNullPrototype: true },
    ),
  }));
  fc.assert(
    fc.property(layer, layer, (under, over) => {
      const before = JSON.stringify([under, over]);
      const merged = overlay(under, over);
      expect(merged).toMatchObject(over);
      expect(overlay(merged, over)).toEqual(merged);
      expect(JSON.stringify([under, over])).toBe(before);
      if (Object.hasOwn(over, 'action')) expect(merged.action).toEqual(over.action);
    }),
  );
});
