import { randomUUID } from 'node:crypto';
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { ApplicationFailure, Client, Connection } from '@temporalio/client';
import { optionalTsToMs } from '@temporalio/common';
import { RoleBindings, Roles, ServiceAccounts, Services } from '../../src/activities/cluster/gpus/stack/components.js';
import { ClusterRoleBindings, ClusterRoles } from '../../src/activities/gpu/stack/node-access.js';
import { rbacObjects } from '../../src/cli/rbac.js';
import { Slipway } from '../../src/client.js';
import { localSettings } from '../../src/connection.js';
import { WORKFLOW_NAMES } from '../../src/contracts/catalogue.js';
import { kebabCase } from '../../src/contracts/text.js';
import { SimulatedKubelet } from '../../src/demo/simulated-kubelet.js';
import { startTemporal } from '../../src/embedded/temporal-server.js';
import * as k from '../../src/kube/objects.js';
import { Observer } from './observer.js';
import { killLaunched, launch, MAIN, ROOT, until } from './processes.js';
import { startProxy } from './proxy.js';
import { recordingEnv, recordTemporal } from './recording.js';
import { buildRelease } from './release.js';
import { newTokens, preparePlane, SharedPlane } from './shared-plane.js';
import { QUICK } from './timings.js';

export const CONTROL_PLANE = 'node-role.kubernetes.io/control-plane';
export const PLUGIN = { namespace: 'kube-system', name: 'nvidia-device-plugin-daemonset' };
export const LOCK = { namespace: 'kube-system', name: 'slipway' };
/** Where the tests keep their kubeconfigs and charts. */
export const TEST_DIRS = `${tmpdir()}:${ROOT}test/support`;
export const GPU_LABEL = { 'nvidia.com/gpu.present': 'true' };
export const AMD_LABEL = { 'feature.node.kubernetes.io/amd-gpu': 'true' };

/** Real Temporal and Kubernetes behind a fault proxy. Each workflow runs as a user with exactly its listed permissions. */
export class Stack {
  tokens = newTokens();
  runs = [];
  namespaces = [];
  /** The simulated nodes' machines. */
  machines = [];
  env = {};
  /** The command that `startWorker` runs. */
  main = MAIN;

  async start({
    paced = false,
    persistent = false,
    simulated = true,
    shared = false,
    realSpeed = true,
    settings = [],
    confined = false,
    bare = false,
    ...planeOptions
  } = {}) {
    this.timings = realSpeed ? {} : { SLIPWAY_TEST_TIMINGS: JSON.stringify(QUICK) };
    // To see that a test finds a fault which a release has.
    if (process.env.SLIPWAY_TEST_WORKER) this.main = (await buildRelease(process.env.SLIPWAY_TEST_WORKER)).main;
    this.dir = mkdtempSync(join(tmpdir(), 'slipway-test-'));
    [this.temporal] = await Promise.all([
      startTemporal({ dir: this.dir, paced, persistent, settings, bare }),
      this.#startPlane(shared, planeOptions),
    ]);
    this.proxy = await startProxy(this.plane);
    this.kubelet = simulated ? await SimulatedKubelet.start(this.plane) : undefined;
    this.settings = localSettings(this.temporal);
    this.slipway = await Slipway.connect(this.settings);
    this.client = new Client({ connection: await Connection.connect({ address: this.temporal.address }) });
    this.env = { TEMPORAL_ADDRESS: this.temporal.address, SLIPWAY_UI_URL: this.temporal.uiUrl };
    if (confined) this.env.SLIPWAY_ALLOWED_DIRS = `${this.dir}:${ROOT}test/support`;
    if (this.shared?.isGranted) this.namespaces.push('kube-system');
    else await this.grant('kube-system');
    if (this.shared) this.shared.isGranted = true;
    return this;
  }

  async #startPlane(shared, options) {
    if (shared) this.shared = await SharedPlane.take();
    this.tokens = this.shared?.tokens ?? this.tokens;
    this.plane = this.shared?.plane ?? (await preparePlane(this.dir, this.tokens, options));
    this.kube = new Observer(this.plane.kubeconfig);
    if (!shared) await this.plane.start(this);
  }

  async grant(namespace) {
    this.namespaces.push(namespace);
    const roles = WORKFLOW_NAMES.flatMap((workflow) =>
      rbacObjects([workflow], {
        name: kebabCase(workflow),
        namespaces: this.namespaces,
        subjects: [{ kind: 'User', name: workflow }],
      }),
    );
    await Promise.all(roles.map((role) => this.apply(role)));
  }

  /** A namespace that the workflows may write to. */
  async namespace(name, labels = {}) {
    await this.apply({ apiVersion: 'v1', kind: 'Namespace', metadata: { name, labels } });
    await this.grant(name);
    await until(() => this.kube.find(ServiceAccounts, { namespace: name, name: 'default' }));
  }

  /** Writes an object as some other tool would. */
  apply(object, fieldManager) {
    return this.kube.apply(k.defineKind(object.apiVersion, object.kind), object, fieldManager);
  }

  file(name, content) {
    writeFileSync(join(this.dir, name), content);
    return join(this.dir, name);
  }

  config({ user = { token: this.tokens.admin }, cluster = {} } = {}) {
    const ca = readFileSync(this.plane.pki('ca.crt'), 'base64');
    return {
      apiVersion: 'v1',
      kind: 'Config',
      'current-context': 'default',
      contexts: [{ name: 'default', context: { cluster: 'default', user: 'default' } }],
      clusters: [
        { name: 'default', cluster: { server: this.proxy.url, 'certificate-authority-data': ca, ...cluster } },
      ],
      users: [{ name: 'default', user }],
    };
  }

  kubeconfigOf(user, cluster = {}) {
    return this.file(
      `${user}-${randomUUID()}.yaml`,
      JSON.stringify(this.config({ user: { token: this.tokens[user] }, cluster })),
    );
  }

  /** Clusters for a roll-out. All are this one, each under a path prefix of its own, as behind Rancher. */
  fleet(count, user = 'admin') {
    const kubeconfig = this.kubeconfigOf(user);
    return Array.from({ length: count }, (_, index) => ({
      kubeconfig,
      name: `c${index}`,
      server: `${this.proxy.url}/k8s/clusters/c${index}`,
    }));
  }

  async startWorker(env = {}, main = this.main) {
    const worker = launch(process.execPath, [main, 'worker'], {
      env: { SLIPWAY_ALLOWED_DIRS: TEST_DIRS, ...recordingEnv, ...this.timings, ...this.env, ...env },
    });
    await worker.says('Worker ready');
    return worker;
  }

  async begin(workflow, input = {}, options = {}) {
    const where = workflow === 'rollOut' ? {} : { cluster: { kubeconfig: this.kubeconfigOf(workflow) } };
    const run = await this.slipway.start(
      workflow,
      { ...where, ...input },
      { id: `${workflow}-${randomUUID()}`, ...options },
    );
    this.runs.push(run);
    return run;
  }

  async run(workflow, input = {}) {
    return (await this.begin(workflow, input)).result();
  }

  async failureOf(workflow, input = {}) {
    return failureOf(await this.begin(workflow, input));
  }

  /** Lets the cluster settle under a first run, so that how a second, short one ends does not depend on its speed. */
  async timesOut(workflow, input, words) {
    const first = await this.begin(workflow, input);
    await says(first, words);
    await this.terminate(first);
    return this.failureOf(workflow, { ...input, timeout: '1500ms' });
  }

  /** As the UI's reset does, to the first workflow task. */
  resetToStart(run) {
    return this.resetTo(run, 4);
  }

  resetTo({ id: workflowId }, workflowTaskFinishEventId) {
    const request = {
      namespace: 'default',
      workflowExecution: { workflowId },
      workflowTaskFinishEventId,
      requestId: randomUUID(),
    };
    return this.client.workflowService.resetWorkflowExecution(request);
  }

  /** The number of the running step's attempt, with its last heartbeat. */
  async pendingStep({ id }) {
    const [step] = (await this.client.workflow.getHandle(id).describe()).raw.pendingActivities;
    const payload = step?.heartbeatDetails?.payloads[0];
    const hasHeartbeat = optionalTsToMs(step?.lastHeartbeatTime) > optionalTsToMs(step?.lastStartedTime);
    return { attempt: step?.attempt, hasHeartbeat, ...(payload && JSON.parse(Buffer.from(payload.data))) };
  }

  terminate({ id }) {
    return this.client.workflow.getHandle(id).terminate();
  }

  /** Spares the five seconds after which Temporal would end a lost worker's attempt by itself. */
  async endAttempts({ id: workflowId }) {
    const { pendingActivities, pendingChildren } = (await this.client.workflow.getHandle(workflowId).describe()).raw;
    const failure = ApplicationFailure.create({ message: 'The worker was killed', nextRetryDelay: 1 });
    for (const { activityId } of pendingActivities ?? [])
      await this.client.activity.fail({ workflowId, activityId }, failure);
    // A child may end, or its attempt time out, at any moment.
    for (const child of pendingChildren ?? []) await this.endAttempts({ id: child.workflowId }).catch(() => {});
  }

  history(run) {
    return this.client.workflow.getHandle(run.id).fetchHistory();
  }

  async addNode(name, { gpus = 4, labels = {}, taints = [], ...machine } = {}) {
    const host = Object.assign(machine, { gpus });
    this.machines.push(host);
    await this.kubelet.addNode({ name, labels, taints: taints.map(toTaint), machine: host });
    await until(
      async () => !(await this.taintsOf(name)).some((taint) => taint.includes('not-ready')),
      `${name} to settle`,
    );
    return host;
  }

  addControlPlaneNode(name, { labels = {}, taints = [], ...rest } = {}) {
    return this.addNode(name, {
      ...rest,
      labels: { [CONTROL_PLANE]: '', ...labels },
      taints: [`${CONTROL_PLANE}:NoSchedule`, ...taints],
    });
  }

  node(name) {
    return this.kube.find(k.Nodes, { name });
  }

  /** A simulated node that the node controller found unreachable some time ago. */
  async addDeadNode(name, minutes = 90, labels = {}) {
    const timeAdded = new Date(Date.now() - minutes * 60_000).toISOString();
    const taints = ['NoSchedule', 'NoExecute'].map((effect) => ({
      key: 'node.kubernetes.io/unreachable',
      effect,
      timeAdded,
    }));
    await this.kube.create(k.Nodes, {
      metadata: { name, labels: { 'kubernetes.io/hostname': name, ...labels } },
      spec: { taints },
      status: { conditions: [{ type: 'Ready', status: 'Unknown' }] },
    });
  }

  async taintsOf(name) {
    return ((await this.node(name)).spec.taints ?? []).map(
      ({ key, value, effect }) => `${key}${value ? `=${value}` : ''}:${effect}`,
    );
  }

  async isCordoned(name) {
    return (await this.node(name)).spec.unschedulable ?? false;
  }

  /** As kubectl does it. */
  setCordon(name, isCordoned) {
    return this.kube.patch(k.Nodes, { name }, { spec: { unschedulable: isCordoned || null } });
  }

  async gpusOf(name, resource = 'nvidia.com/gpu') {
    return (await this.node(name)).status.allocatable[resource];
  }

  lock() {
    return this.kube.find(k.Leases, LOCK);
  }

  plugin() {
    return this.kube.find(k.DaemonSets, PLUGIN);
  }

  pods(namespace = undefined) {
    return this.kube.list({ kind: k.Pods, namespace });
  }

  addPod(name, nodeName, { metadata = {}, container = {}, ...spec } = {}) {
    const containers = [{ name: 'main', image: 'app', ...container }];
    return this.kube.create(k.Pods, {
      metadata: { name, namespace: 'default', ...metadata },
      spec: { nodeName, containers, ...spec },
    });
  }

  /** Slipway's children outlive a terminate of their parent. */
  async #terminateAll(id) {
    const handle = this.client.workflow.getHandle(id);
    const { status, raw } = await handle.describe().catch(() => ({}));
    if (status?.name !== 'RUNNING') return;
    await handle.terminate().catch(() => {});
    await Promise.all((raw.pendingChildren ?? []).map(({ workflowId }) => this.#terminateAll(workflowId)));
  }

  /** Empties the cluster for the next test. */
  async reset(kinds = []) {
    await Promise.all(this.runs.splice(0).map(({ id }) => this.#terminateAll(id)));
    this.proxy.reset();
    const ours = [k.ConfigMaps, Services, ServiceAccounts, Roles, RoleBindings].map((kind) => ({
      kind,
      labelSelector: 'app.kubernetes.io/managed-by=slipway',
    }));
    const ofStacks = [ClusterRoles, ClusterRoleBindings].map((kind) => ({
      kind,
      labelSelector: 'slipway.dev/gpu-stack',
    }));
    const standard = [
      k.DaemonSets,
      k.Deployments,
      k.ControllerRevisions,
      k.Pods,
      k.RuntimeClasses,
      k.ResourceSlices,
      ...(this.kubelet ? [k.Nodes] : []),
    ];
    this.kubelet?.forgetNodes();
    this.machines = [];
    await until(async () => {
      let found = 0;
      for (const query of [...[...kinds, ...standard].map((kind) => ({ kind })), ...ours, ...ofStacks]) {
        const objects = await this.kube.list({ ...query, optional: true });
        found += objects.length;
        await Promise.all(
          objects.map((object) => this.kube.delete(query.kind, object, { gracePeriodSeconds: this.kubelet && 0 })),
        );
      }
      return found === 0;
    }, 'an empty cluster');
    this.proxy.reset();
  }

  async stop() {
    await killLaunched();
    await recordTemporal(this);
    this.proxy?.stop();
    this.kube?.close();
    await Promise.all([this.kubelet?.stop(), this.slipway?.close(), this.client?.connection.close()]);
    await Promise.all([this.shared ? this.shared.giveBack() : this.plane?.stop(), this.temporal?.daemon.stop()]);
    rmSync(this.dir, { recursive: true, force: true });
  }
}

function toTaint(text) {
  const [, key, value, effect] = /^([^=:]+)(?:=([^:]*))?:(.+)$/.exec(text);
  return { key, value, effect };
}

export function failureOf(run) {
  return run.result().then(
    (result) => Promise.reject(new Error(`The run succeeded: ${JSON.stringify(result)}`)),
    (error) => error,
  );
}

/** Resolves with the first step whose blocker or findings match. */
async function firstStep(run, what, matches) {
  let last;
  for await (last of run.progress()) {
    const step = last.steps.find(matches);
    if (step) return step;
  }
  throw new Error(`The run ended without waiting for ${what}: ${JSON.stringify(last)}`);
}

const mentions = ({ waitingFor, findings }, pattern) => JSON.stringify([waitingFor, findings]).match(pattern);

/** A maintenance's queue names the jobs of a node before that node is cordoned. */
const isQueuedForJobs = ({ id, waitReason }) => id === 'queue' && waitReason === 'Jobs';

/** The step, once it waits with this reason or finding. `subject` narrows that to a name, or another program's words. */
export function blocked(run, code, subject = '') {
  const hasCode = ({ waitReason, findings = [] }) => waitReason === code || findings.some((one) => one.code === code);
  const matches = (step) => hasCode(step) && mentions(step, subject) && !isQueuedForJobs(step);
  return firstStep(run, `${code} ${subject}`, matches);
}

/** For a test of a wait's words, and for 0.1.0, whose waits have no reason. */
export function says(run, pattern) {
  return firstStep(run, pattern, (step) => mentions(step, pattern));
}

/** Every string and payload of a history, as text. */
export function textOf(value) {
  if (value instanceof Uint8Array) return Buffer.from(value).toString();
  return typeof value === 'object' && value !== null ? Object.values(value).map(textOf).join(' ') : String(value);
}
