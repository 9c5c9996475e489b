import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { cpSync, readFileSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { connect } from 'node:net';
import { dirname, relative } from 'node:path';
import { afterAll, beforeAll, beforeEach, describe, expect, it } from 'vitest';
import { NodeClaims, NodePools } from '../../src/activities/cluster/karpenter/kinds.js';
import { nameOf, Nodes, Secrets } from '../../src/kube/objects.js';
import { freePort } from '../../src/programs/daemon.js';
import { findProgram } from '../../src/programs/find.js';
import { putSecret, readSecret } from '../support/certificates.js';
import { fromConda } from '../support/extra-programs.js';
import {
  addClaim,
  CHART,
  formsOf,
  installKarpenterKinds,
  KARPENTER_KINDS,
  karpenterInput,
  LINUX,
  NodeClasses,
  planTerms,
  playKarpenter,
  putPlan,
  SECRETS,
  setConditions,
} from '../support/karpenter.js';
import { addJob } from '../support/maintenance.js';
import { OF_KARPENTER } from '../support/neighbours.js';
import { launch, slipway, until } from '../support/processes.js';
import { before, hang, writeTo } from '../support/proxy.js';
import { SHIPPED, startShippedWorker } from '../support/shipped-worker.js';
import { blocked, failureOf, says, textOf } from '../support/stack.js';
import { startTlsFront } from '../support/tls-front.js';
import { useStack } from '../support/use-stack.js';

const ENV = { HELM_DEBUG: '1' };
const stack = useStack({ kinds: KARPENTER_KINDS, worker: ENV, confined: true });
const SERVER = 'https://127.0.0.1:9345';
const NOT_KARPENTERS = { key: 'karpenter.sh/nodepool', operator: 'DoesNotExist' };
let controller;

beforeAll(async () => {
  await Promise.all([installKarpenterKinds(stack), findProgram('helm')]);
  controller = playKarpenter(stack);
});
beforeEach(async () => {
  controller.isOn = true;
  await stack.addNode('cp', { labels: { 'node-role.kubernetes.io/control-plane': 'true' } });
  await putPlan(stack);
});
afterAll(() => controller.stop());

const install = (more) => stack.begin('installKarpenter', karpenterInput(stack, more));
const installed = async (more) => (await install(more)).result();
const revisions = async () =>
  (await stack.kube.list({ kind: Secrets, labelSelector: 'owner=helm' })).map(
    ({ metadata: { labels } }) => `${labels.version} ${labels.status}`,
  );

function expectNoSecret(...texts) {
  for (const form of [SERVER, ...Object.values(SECRETS)].flatMap(formsOf)) expect(texts.join()).not.toContain(form);
}

async function serveFolder(dir) {
  const server = createServer((request, response) => response.end(readFileSync(dir + request.url)));
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return { url: `http://127.0.0.1:${server.address().port}`, close: () => server.close() };
}

function descendantsOf(pid) {
  const children = execFileSync('ps', ['-e', '-o', 'ppid=,pid='], { encoding: 'utf8' })
    .split('\n')
    .map((row) => row.trim().split(/\s+/).map(Number));
  const below = (parent) =>
    children.filter(([ppid]) => ppid === parent).flatMap(([, child]) => [child, ...below(child)]);
  return below(pid);
}

it('installs in order, encodes each secret once, shows none, and then makes no new revision', async () => {
  const planned = await installed({ dryRun: true });
  expect([planned.changes.map(({ kind }) => kind).filter((kind) => kind !== 'Step'), stack.proxy.writes()]).toEqual([
    ['HelmRelease', 'Plan', 'LinodeNodeClass', 'NodePool'],
    [],
  ]);

  const pools = [
    {
      limits: { cpu: 8 },
      taints: ['gpu=yes:NoSchedule'],
      labels: { team: 'a' },
      requirements: [{ key: 'kubernetes.io/arch', values: ['arm64'] }],
    },
  ];
  const run = await install({ nodePools: pools });
  expect(await run.result()).toMatchObject({ revision: 1, counts: { created: 3, configured: 1 } });
  expect(stack.proxy.writes().flatMap((write) => /plans|linodenodeclasses\/|nodepools/.exec(write) ?? [])).toEqual([
    'plans',
    'linodenodeclasses/',
    'nodepools',
  ]);
  expect([await readSecret(stack, 'smart-scaler', 'karpenter'), await planTerms(stack)]).toEqual([
    { ...SECRETS, server: SERVER },
    [LINUX, NOT_KARPENTERS],
  ]);
  expect((await stack.kube.find(NodePools, { name: 'default' })).spec).toMatchObject({
    limits: { cpu: 8 },
    disruption: { consolidationPolicy: 'WhenEmpty', consolidateAfter: '2m' },
    template: {
      spec: {
        expireAfter: 'Never',
        requirements: [LINUX, { values: ['on-demand'] }, { values: ['de-fra-2'] }, { values: ['arm64'] }],
        taints: [{ key: 'gpu', value: 'yes' }],
      },
    },
  });
  expectNoSecret(textOf(await stack.history(run)), stack.worker.stderr);

  stack.proxy.reset();
  expect([(await installed({ nodePools: pools })).counts.unchanged, stack.proxy.writes()]).toEqual([4, []]);
  expect(
    (await installed({ nodePools: pools, rootPassword: { file: stack.file('other', 'another long password') } }))
      .revision,
  ).toBe(2);
});

it("keeps the release's values if the input omits them, and drops them for null", async () => {
  await installed({ values: { image: 'mirror' } });
  expect([(await installed()).revision, (await installed({ values: null })).revision]).toEqual([1, 2]);
});

it('keeps the values that someone sets while it waits for the lock', async () => {
  await installed({ values: { image: 'first' } });
  const rootPassword = { file: stack.file('other', 'another long password') };
  const lock = stack.proxy.inject(
    writeTo('/leases'),
    before(() => installed({ values: { image: 'mirror' } })),
    1,
  );
  await installed({ rootPassword });
  expect([lock.hits, (await installed({ rootPassword, values: { image: 'mirror' } })).revision]).toEqual([1, 3]);
});

it("keeps the pools' class if the input omits its name", async () => {
  const { nodeClass } = karpenterInput(stack);
  await installed({ nodeClass: { ...nodeClass, name: 'gpu' } });
  await installed({ nodePools: [{ name: 'second', limits: { cpu: 8 } }] });
  const pools = await stack.kube.list({ kind: NodePools });
  expect(pools.map(({ spec }) => spec.template.spec.nodeClassRef.name)).toEqual(['gpu', 'gpu']);
});

it('checks all that it can before the first write', async () => {
  const refusal = async (more) => (await failureOf(await install(more))).message;
  expect(await refusal({ rootPassword: { file: stack.file('short', 'short\n') } })).toContain(
    'rootPassword: Linode requires 11 to 128',
  );
  expect(await refusal({ linodeToken: { file: `${stack.dir}/absent` } })).toContain('linodeToken: The file');
  expect(await refusal({ join: { token: { file: stack.file('masked', '********') } } })).toContain('only asterisks');
  expect(await refusal({ upgrader: { strategy: 'instanceType' } })).toContain('would not upgrade cp');
  expect(await refusal({ chart: `${stack.dir}/absent` })).toContain('cannot be read on the Temporal worker');
  const leak = await refusal({ values: { leak: true } });
  expect([leak, stack.proxy.writes()]).toEqual([expect.stringMatching(/bad values.*\[redacted\]/), []]);
  expectNoSecret(leak);
});

describe.each([
  ['the worker', 'install'],
  ['the worker', 'upgrade'],
  ['Helm', 'install'],
  ['Helm', 'upgrade'],
])('kill -9 of %s during an %s', (victim, phase) => {
  it('leaves a pending release that is recovered', async () => {
    if (phase === 'upgrade') await installed();
    const stop = stack.proxy.inject(writeTo('/deployments'), hang, 1);
    const run = await install({ values: { image: 'newer' } });
    await expect.poll(() => stop.hits).toBe(1);
    expect((await revisions()).at(-1)).toContain(`pending-${phase}`);
    const processes = descendantsOf(stack.worker.pid).map((pid) => ({
      pid,
      text: ['cmdline', 'environ'].map((file) => readFileSync(`/proc/${pid}/${file}`, 'utf8')).join(),
    }));
    expectNoSecret(...processes.map(({ text }) => text));
    const helm = processes.find(({ text }) => text.split('\0')[0].endsWith('/helm'));
    const { stderr } = stack.worker;
    if (victim === 'Helm') process.kill(helm.pid, 'SIGKILL');
    else {
      await stack.worker.kill();
      stack.worker = await stack.startWorker(ENV);
    }
    const { warnings, revision } = await run.result();
    expect([warnings, (await revisions()).at(-1)]).toEqual([
      [expect.stringContaining('A Helm process was killed')],
      `${revision} deployed`,
    ]);
    expect(() => process.kill(helm.pid, 0)).toThrow('ESRCH');
    expectNoSecret(textOf(await stack.history(run)), stderr, stack.worker.stderr);
  });
});

it("leaves someone else's pending revision alone, though it has inherited our labels", async () => {
  await installed();
  const [{ metadata }] = await stack.kube.list({ kind: Secrets, labelSelector: 'owner=helm' });
  await putSecret(
    stack,
    'smart-scaler',
    'sh.helm.release.v1.karpenter.v10',
    {},
    { labels: { ...metadata.labels, version: '10', status: 'pending-upgrade' } },
  );
  stack.proxy.reset();
  expect([(await failureOf(await install())).reason, stack.proxy.writes()]).toEqual(['ReleasePending', []]);
});

it("keeps the node class's version, and someone else's release unless told to take it over", async () => {
  await installed();
  const kubeletVersion = 'v1.31.1+rke2r1';
  await stack.kube.patch(
    Nodes,
    { name: 'cp' },
    { status: { nodeInfo: { kubeletVersion } } },
    { subresource: 'status' },
  );
  const { counts, warnings } = await installed({ nodeClass: { imageName: 'linode/ubuntu22.04' } });
  expect([counts.configured, warnings]).toEqual([0, [expect.stringContaining(`the cluster runs ${kubeletVersion}`)]]);

  const [{ metadata }] = await stack.kube.list({ kind: Secrets, labelSelector: 'owner=helm' });
  await stack.kube.patch(Secrets, metadata, { metadata: { labels: { 'slipway.dev/revision': null } } });
  stack.proxy.reset();
  const reasons = [await failureOf(await install()), await stack.failureOf('removeKarpenter')].map(
    ({ reason }) => reason,
  );
  expect([reasons, stack.proxy.writes()]).toEqual([['ManagedElsewhere', 'ManagedElsewhere'], []]);
  // The certificate lacks this name.
  const cluster = {
    kubeconfig: stack.kubeconfigOf('admin'),
    server: stack.proxy.url.replace('127.0.0.1', 'localhost'),
  };
  expect((await installed({ takeOver: true, cluster })).revision).toBe(2);
});

it("works with Helm 3, a repository, and Rancher's own Secrets, as bringUp's last step", async () => {
  const helm = await fromConda('helm', 'kubernetes-helm=3.19.0');
  for (const words of [
    ['package', CHART],
    ['repo', 'index', '.'],
  ])
    execFileSync(helm, words, { cwd: stack.dir, stdio: 'ignore' });
  const repository = await serveFolder(stack.dir);
  await stack.namespace('fleet-default');
  await putSecret(stack, 'fleet-default', 'gpu-rke-state', { serverToken: SECRETS.token });
  for (const [name, role, host] of [
    ['custom-1a00', 'worker', 'a-worker'],
    ['custom-9f00', 'control-plane', 'rancher-says'],
  ]) {
    const labels = { 'rke.cattle.io/cluster-name': 'gpu', [`rke.cattle.io/${role}-role`]: 'true' };
    const annotations = { 'rke.cattle.io/join-url': `https://${host}:9345` };
    const metadata = { namespace: 'fleet-default', name: `${name}-machine-plan`, labels, annotations };
    await stack.kube.create(Secrets, { metadata, type: 'rke.cattle.io/machine-plan' });
  }
  const cluster = { kubeconfig: stack.kubeconfigOf('admin') };
  const karpenter = karpenterInput(stack, {
    chart: { repository: repository.url, name: 'karpenter', version: '0.1.0' },
    join: { rancher: { cluster, name: 'gpu' }, allowServerToken: true },
  });
  const refused = await stack.failureOf('installKarpenter', {
    ...karpenter,
    cluster,
    join: { rancher: karpenter.join.rancher },
  });
  expect(refused.reason).toBe('ServerToken');
  const worker = await stack.startWorker({
    SLIPWAY_TASK_QUEUE: 'helm-3',
    PATH: `${dirname(helm)}:${process.env.PATH}`,
  });
  const bringUp = async () =>
    (await stack.begin('bringUp', { cluster, devicePlugin: false, karpenter }, { taskQueue: 'helm-3' })).result();
  const [first, second] = [await bringUp(), await bringUp()];
  repository.close();
  await worker.kill();
  expect([first.warnings, second.karpenter.revision]).toEqual([
    [expect.stringContaining('Only the server token'), expect.stringContaining('not a node of this cluster')],
    1,
  ]);
  expect(stack.proxy.requests.map(({ headers }) => headers['user-agent'])).toContainEqual(
    expect.stringMatching(/^Helm\/3/),
  );
  expect(await readSecret(stack, 'smart-scaler', 'karpenter')).toMatchObject({
    server: 'https://rancher-says:9345',
    token: SECRETS.token,
  });
});

it.each(Object.keys(SHIPPED))('installs and removes from a worker that runs as %s says', async (file) => {
  for (const words of [
    ['package', CHART],
    ['repo', 'index', '.'],
  ])
    execFileSync(await findProgram('helm'), words, { cwd: stack.dir, stdio: 'ignore' });
  const repository = await serveFolder(stack.dir);
  const chart = { repository: repository.url, name: 'karpenter', version: '0.1.0' };
  const cluster = { kubeconfig: stack.kubeconfigOf('admin') };
  const { worker, moved } = await startShippedWorker(
    stack,
    await SHIPPED[file](),
    karpenterInput(stack, { chart, cluster }),
  );
  const run = async (workflow, input) => (await stack.begin(workflow, input, { taskQueue: 'shipped' })).result();
  try {
    expect((await run('installKarpenter', moved)).revision).toBe(1);
    expect((await run('removeKarpenter', { cluster: moved.cluster })).summary).toContain('is removed');
  } finally {
    repository.close();
    await worker.kill();
  }
});

it('takes a chart as an archive or from an OCI registry, and knows them for the same chart', async () => {
  const [helm, crane] = await Promise.all([findProgram('helm'), fromConda('crane', 'crane=0.21.6')]);
  const port = await freePort();
  const registry = launch(crane, ['registry', 'serve', '--address', `127.0.0.1:${port}`]);
  await registry.says('serving on');
  const [cert, key] = ['crt', 'key'].map((end) => readFileSync(stack.plane.pki(`apiserver.${end}`)));
  const front = await startTlsFront({ cert, key }, () => connect(port, '127.0.0.1'));
  const archive = `${stack.dir}/karpenter-0.1.0.tgz`;
  for (const words of [
    ['package', CHART],
    ['push', archive, `oci://127.0.0.1:${port}/charts`, '--plain-http'],
  ])
    execFileSync(helm, words, { cwd: stack.dir, stdio: 'pipe' });

  const taskQueue = 'trusts-the-registry';
  const worker = await stack.startWorker({ SLIPWAY_TASK_QUEUE: taskQueue, SSL_CERT_FILE: stack.plane.pki('ca.crt') });
  const repository = `oci://${front.address}/charts`;
  const outcomes = [];
  for (const chart of [`${repository}/karpenter:0.1.0`, { repository, name: 'karpenter', version: '0.1.0' }, archive]) {
    const { revision, counts } = await (
      await stack.begin('installKarpenter', karpenterInput(stack, { chart }), { taskQueue })
    ).result();
    outcomes.push([revision, counts.created]);
  }
  front.close();
  await Promise.all([worker.kill(), registry.kill()]);
  expect(outcomes).toEqual([
    [1, 3],
    [1, 0],
    [1, 0],
  ]);
});

it("reads no file of the worker's for the schema of a chart that it fetched", async () => {
  const chart = `${stack.dir}/with-schema`;
  cpSync(CHART, chart, { recursive: true });
  const refusesAll = stack.file('schema.json', JSON.stringify({ required: ['neverGiven'] }));
  writeFileSync(`${chart}/values.schema.json`, JSON.stringify({ $ref: `file://${refusesAll}` }));
  execFileSync(await findProgram('helm'), ['package', chart], { cwd: chart, stdio: 'pipe' });
  const archive = `${chart}/karpenter-0.1.0.tgz`;
  const server = await serveFolder(chart);
  expect((await failureOf(await install({ chart: archive }))).message).toContain('neverGiven');
  expect((await installed({ chart: `${server.url}/karpenter-0.1.0.tgz` })).revision).toBe(1);
  server.close();
});

it('runs from the command line with no server, on relative paths', async () => {
  const input = karpenterInput(
    { file: (name, text) => relative(stack.dir, stack.file(name, text)) },
    { chart: relative(stack.dir, CHART) },
  );
  const args = [
    'install-karpenter',
    '--kubeconfig',
    stack.kubeconfigOf('admin'),
    '-f',
    stack.file('input.json', JSON.stringify(input)),
  ];
  const { code, stdout, stderr } = await slipway(args, {
    cwd: stack.dir,
    env: { SLIPWAY_STATE_DIR: `${stack.dir}/state` },
  }).done;
  expect([code, stdout], stderr).toEqual([0, expect.stringContaining('Ready pools: default')]);
  expectNoSecret(stdout, stderr);
});

it('says what keeps a pool from being Ready, and at which stage a new machine is stuck', async () => {
  controller.isOn = false;
  const run = await install({ verify: {} });
  await says(run, 'no controller');
  await setConditions(stack, NodePools, 'default', { Ready: 'False', NodeClassReady: 'False NodeClassNotFound' });
  await blocked(run, 'Controller', 'NodeClassNotFound');
  controller.isOn = true;
  await blocked(run, 'Controller', 'NodeClaim');
  const claim = await addClaim(stack, 'first');
  await setConditions(stack, NodeClaims, 'first', { Launched: 'True', Registered: 'Unknown NodeNotFound' });
  await blocked(run, 'NodeJoin', 'first.*Registered');
  await stack.kube.delete(NodeClaims, claim);
  expect((await failureOf(run)).message).toContain('Check the join address and token');
  const testPods = async () =>
    (await stack.pods('smart-scaler')).map(nameOf).filter((name) => name.startsWith('slipway'));
  expect(await testPods()).toEqual([]);

  await stack.addNode('busy', { labels: { 'karpenter.sh/nodepool': 'default' } });
  await stack.addPod('work', 'busy');
  const again = await install({ verify: {} });
  await blocked(again, 'Controller', 'NodeClaim');
  await addClaim(stack, 'second');
  await stack.addNode('bought', { labels: { 'karpenter.sh/nodepool': 'default' } });
  expect([(await again.result()).verifiedNode, await testPods()]).toEqual(['bought', []]);
});

it('removes Karpenter only when its nodes are idle, pools first, and restores the Plan', async () => {
  await installed();
  await stack.addNode('bought', { labels: { 'karpenter.sh/nodepool': 'default' } });
  await stack.addPod('work', 'bought');
  const claim = await addClaim(stack, 'machine');
  stack.proxy.reset();
  expect([(await stack.failureOf('removeKarpenter')).message, stack.proxy.writes()]).toEqual([
    expect.stringContaining('default/work'),
    [],
  ]);

  const run = await stack.begin('removeKarpenter', { allowInUse: true });
  await blocked(run, 'Deletion', 'machine');
  expect([(await stack.kube.list({ kind: NodeClasses })).length, await revisions()]).toEqual([1, ['1 deployed']]);
  await stack.kube.delete(NodeClaims, claim);
  expect([(await run.result()).counts.deleted, await revisions(), await planTerms(stack)]).toEqual([3, [], [LINUX]]);
  stack.proxy.reset();
  await stack.run('removeKarpenter');
  expect(stack.proxy.writes()).toEqual([]);
});

it('does not call a pool Ready when a removal has taken its controller meanwhile', async () => {
  stack.proxy.inject(
    writeTo('/linodenodeclasses/'),
    before(() => stack.run('removeKarpenter')),
    1,
  );
  const { reason, message } = await stack.failureOf('installKarpenter', await karpenterInput(stack));
  expect([reason, message]).toEqual(['Deleted', expect.stringContaining("removed Karpenter's controller")]);
});

it('keeps the controller for a pool that comes during the removal', async () => {
  await stack.run('installKarpenter', await karpenterInput(stack));
  const [{ metadata, spec }] = await stack.kube.list({ kind: NodePools });
  stack.proxy.inject(
    ({ method, url }) => method === 'DELETE' && url.includes('/linodenodeclasses/'),
    before(() => stack.kube.create(NodePools, { metadata: { name: metadata.name }, spec })),
    1,
  );
  expect([(await stack.failureOf('removeKarpenter')).reason, await revisions()]).toEqual(['InUse', ['1 deployed']]);
});

it('reports a revert of the Plan, and maintainCluster puts the term back', async () => {
  const run = await stack.begin('excludeUpgrader', { settle: '30s' });
  await until(async () => (await planTerms(stack)).length === 2);
  await putPlan(stack);
  expect((await failureOf(run)).reason).toBe('Reverted');
  const { warnings } = await stack.run('maintainCluster', { upgrader: { settle: '1ms' } });
  expect([warnings, await planTerms(stack)]).toEqual([
    [expect.stringContaining('had been reverted')],
    [LINUX, NOT_KARPENTERS],
  ]);
});

describe('a pool with a running job', () => {
  const pool = () => stack.kube.find(NodePools, { name: 'default' });
  const withPool = (fields, more) => ({ nodePools: [{ limits: { cpu: 8 }, ...fields }], ...more });
  async function addBusyNode() {
    await stack.addNode('gpu', { labels: OF_KARPENTER });
    await addJob(stack, 'train', 'gpu');
  }

  it('keeps startupTaints that were added by hand, and is not drifted unless allowInUse is set', async () => {
    await installed();
    const startupTaints = [{ key: 'starting', effect: 'NoSchedule' }];
    await stack.kube.patch(NodePools, { name: 'default' }, { spec: { template: { spec: { startupTaints } } } });
    await addBusyNode();
    await installed(withPool({ weight: 5 }));
    expect((await pool()).spec).toMatchObject({ weight: 5, template: { spec: { startupTaints } } });

    const drifting = [
      withPool({ labels: { team: 'ml' } }),
      { nodeClass: { ...karpenterInput(stack).nodeClass, imageName: 'linode/debian12' } },
    ];
    stack.proxy.reset();
    for (const change of drifting)
      expect(await failureOf(await install(change))).toMatchObject({
        type: 'Unsafe',
        message: expect.stringMatching(/gpu as drifted.*default\/train.*allowInUse/),
      });
    expect(stack.proxy.writes()).toEqual([]);
    await installed({ ...drifting[0], allowInUse: true });
    expect((await pool()).spec.template.metadata.labels).toEqual({ team: 'ml' });
  });

  it('is reported by cluster-status while it can evict that job, with a command that fixes it', async () => {
    const disruption = { consolidationPolicy: 'WhenEmptyOrUnderutilized', budgets: [{ nodes: '10%' }] };
    const { warnings } = await installed(withPool({ expireAfter: '720h', disruption }));
    const { attention } = await stack.run('clusterStatus');
    expect(attention).toEqual([expect.stringContaining('The NodePool default can evict running jobs')]);
    expect(warnings).toContain(attention[0]);
    const command = attention[0].split('run: kubectl ')[1];
    execFileSync('sh', ['-c', `"$0" ${command}`, await findProgram('kubectl')], {
      env: { HOME: stack.dir, KUBECONFIG: stack.plane.kubeconfig },
    });
    expect((await stack.run('clusterStatus')).attention).toEqual([]);
  });
});
