import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, expect, it } from 'vitest';
import { fieldsOf } from '../../src/cli/fields.js';
import { flagHints } from '../../src/cli/flags.js';
import { inputOf } from '../support/command-line.js';
import { karpenterInput } from '../support/karpenter.js';

const dir = mkdtempSync(join(tmpdir(), 'slipway-test-'));
afterAll(() => rmSync(dir, { recursive: true }));
function save(name, content) {
  writeFileSync(join(dir, name), content);
  return join(dir, name);
}

it.each([
  ['drain gpu-1 node/gpu-2', { nodes: ['gpu-1', 'gpu-2'] }],
  ['drain node nodes', { nodes: ['node', 'nodes'] }],
  ['drain --dry-run a', { nodes: ['a'], dryRun: true }],
  ['drain a --dry-run=server', { nodes: ['a'], dryRun: true }],
  ['drain a --dry-run=none --ignore-daemonsets=false', { nodes: ['a'], dryRun: false, ignoreDaemonSets: false }],
  [
    'drain -l=pool=gpu --ignore-daemonsets --delete-emptydir-data --grace-period=30',
    { nodeSelector: 'pool=gpu', ignoreDaemonSets: true, deleteEmptyDirData: true, gracePeriodSeconds: 30 },
  ],
  ['drain --selector a --grace-period -1', { nodeSelector: 'a' }],
  ['taint nodes gpu-1 a=b:NoSchedule c-', { nodes: ['gpu-1'], taints: ['a=b:NoSchedule', 'c-'] }],
  ['taint node -l pool a:NoExecute --overwrite', { nodeSelector: 'pool', taints: ['a:NoExecute'], overwrite: true }],
  ['label nodes a b x.io/y=z old- --overwrite', { nodes: ['a', 'b'], set: { 'x.io/y': 'z' }, remove: ['old'] }],
  ['untaint cp a:NoSchedule', { nodes: ['cp'], taints: ['a:NoSchedule'] }],
  ['purge-node cp-3 -n storage', { node: 'cp-3', rook: { namespace: 'storage' } }],
  ['-n gpu verify-gpu --command --dry-run=server', { namespace: 'gpu', command: ['--dry-run=server'] }],
  ['--kubeconfig /a --context=b cordon c', { nodes: ['c'], cluster: { kubeconfig: '/a', context: 'b' } }],
  ['maintain-cluster --gpu-stack-name a', { gpu: { gpuStack: { name: 'a' } } }],
])('reads %s', async (line, input) => {
  expect(await inputOf(line)).toEqual({ cluster: { kubeconfig: '/k' }, ...input });
});

it('reads the acronyms of flags', async () => {
  const flags = '--no-node-class-private-ip --node-class-subnet-id 7';
  const file = save('karpenter.json', JSON.stringify(karpenterInput({ file: (name) => name })));
  expect((await inputOf(`install-karpenter ${flags}`, { file })).nodeClass).toMatchObject({
    privateIP: false,
    subnetID: 7,
  });
});

it("gives a roll-out's workflow its own flags", async () => {
  const flags = { clusters: save('fleet', '/k'), inputFile: save('input.yaml', 'timeout: 1m\nwaitForVolumes: true') };
  const line = 'roll-out -l a --workflow=drain --timeout 2m --max-parallel 5 --input-max-parallel 2 --dry-run=server';
  expect(await inputOf(line, flags)).toEqual({
    workflow: 'drain',
    clusters: [{ kubeconfig: '/k' }],
    maxParallel: 5,
    dryRun: true,
    input: { nodeSelector: 'a', timeout: '2m', waitForVolumes: true, maxParallel: 2 },
  });
});

it.each([
  ['drain a --force', /no flag --force.*\n {2}--allow-unmanaged/],
  ['purge-node a --force', /--accept-data-loss/],
  ['drain a --dry-run=client', /takes server or none/],
  ['drain a --nodes b', /as arguments or with --nodes, not both/],
  ['drain -l a --selector b', /--node-selector and --selector set the same field/],
  ['drain', /^--nodes: is required.*--node-selector$/],
  ['drain -l "a b"', /^-l: "a b" is not a label selector/],
  ['drain a --grace-period -5', /^--grace-period: must be at least 0$/],
  ['drain a B', /^The argument "B": must be a Kubernetes name/],
  ['untaint cp-1 dedicated', /write dedicated-/],
  ['untaint nodes', /Give the names of nodes/],
  ['taint nodes --all a-', /-l kubernetes.io\/hostname/],
  ['bring-up --timeout 1m', /Did you mean --api-timeout or/],
  ['drian a', /Did you mean drain\?/],
  ['bringUp', /Did you mean bring-up\?/],
  ['maintain-nodes a', /exactly one of --action-reboot, /],
])('refuses %s, and says what to type', async (line, words) => {
  await expect(inputOf(line)).rejects.toMatchObject({ type: 'InvalidInput', message: expect.stringMatching(words) });
});

it("names the flags of the fields in a run's message", () => {
  const message = 'Pods have emptyDir data (set deleteEmptyDirData). See jobs.timeout';
  expect(flagHints(message, fieldsOf('maintainNodes'))).toEqual([
    'deleteEmptyDirData is --drain-delete-emptydir-data',
    'jobs.timeout is --jobs-timeout',
  ]);
});

it.each(['maintain-cluster --gpu-gpu-stack-name a', 'drain a --ignore-daemon-sets'])(
  'has no second spelling for %s',
  async (line) => {
    await expect(inputOf(line)).rejects.toThrow(/has no flag .* Did you mean/);
  },
);
