import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { classifier } from '../../src/activities/cluster/workloads/drain-plan.js';
import { describeJobs } from '../../src/activities/cluster/workloads/jobs.js';
import { toEvicted, Workloads } from '../../src/activities/cluster/workloads/workloads.js';
import { conditionsOf, NOW, objectOf, podOf, SHM } from '../support/pods.js';

const LWS = 'leaderworkerset.sigs.k8s.io';
const NO_OWNERS = { mpiJobs: [], rayClusters: [], rayJobs: [], machines: [], kubeVirts: [] };
const assess = (pods, owners = NO_OWNERS, rules = {}) => new Workloads(pods.map(podOf), owners, rules, NOW);
const namesOn = (workloads, node = 'a') => workloads.jobsOn(node).map(({ name }) => name);

/** The job that the pod is waited for as, or else its fate. */
function verdictOf(shape, owners, rules) {
  const workloads = assess([shape], owners, rules);
  return namesOn(workloads)[0] ?? workloads.judge(workloads.podsOn('a')[0]).fate;
}

const JOB = { owner: 'batch/v1 Job train', restartPolicy: 'Never', gpu: true };
const SERVER = { owner: 'apps/v1 ReplicaSet vllm-5d9', labels: { 'pod-template-hash': '5d9' }, gpu: true };
const MPI = {
  owner: 'kubeflow.org/v2beta1 MPIJob pi',
  restartPolicy: 'Never',
  gpu: true,
  labels: { 'training.kubeflow.org/job-name': 'pi' },
};
const RAY = { owner: 'ray.io/v1 RayCluster c', labels: { 'ray.io/cluster': 'c' } };
const SERVE = { ...RAY, labels: { ...RAY.labels, 'ray.io/serve': 'true' }, gpu: true };
const VM = { owner: 'kubevirt.io/v1 VirtualMachineInstance vm', restartPolicy: 'Never' };
const VOLCANO = { owner: 'batch.volcano.sh/v1alpha1 Job v', annotations: { 'scheduling.k8s.io/group-name': 'v-1' } };
const slurm = (...states) => ({
  owner: 'slinky.slurm.net/v1beta1 NodeSet gpu',
  status: { conditions: conditionsOf(...states.map((state) => `SlurmNodeState${state}`)) },
});
const meshed = (restartPolicy, state) => ({
  ...JOB,
  restartPolicy,
  containers: [{ name: 'main' }, { name: 'istio-proxy' }],
  status: {
    containerStatuses: [
      { name: 'main', state },
      { name: 'istio-proxy', state: { running: {} } },
    ],
  },
});
const karpenter = (value) => ({ ...SERVER, annotations: { 'karpenter.sh/do-not-disrupt': value } });
const autoscaler = (value) => ({ ...SERVER, annotations: { 'cluster-autoscaler.kubernetes.io/safe-to-evict': value } });

describe('the rule', () => {
  it.each([
    ['a Job', JOB, 'Job ml/train'],
    [
      'a Job that restarts on failure, without a GPU',
      { ...JOB, restartPolicy: 'OnFailure', gpu: false },
      'Job ml/train',
    ],
    ['a JobSet', { ...JOB, labels: { 'jobset.sigs.k8s.io/jobset-name': 'set' } }, 'JobSet ml/set'],
    [
      'a PyTorchJob',
      { ...MPI, owner: 'kubeflow.org/v1 PyTorchJob pi', restartPolicy: 'OnFailure' },
      'training job ml/pi',
    ],
    ["an MPIJob's worker", MPI, 'training job ml/pi'],
    ['a Volcano Job that restarts Always, without a GPU', VOLCANO, 'pod group ml/v-1'],
    ["Kueue's Job", { ...JOB, labels: { 'kueue.x-k8s.io/queue-name': 'q' } }, 'Job ml/train'],
    ["Kueue's Deployment", { ...SERVER, labels: { 'kueue.x-k8s.io/queue-name': 'q' } }, 'evict'],
    [
      "Kueue's plain pods",
      { restartPolicy: 'Never', labels: { 'kueue.x-k8s.io/pod-group-name': 'g' } },
      'pod group ml/g',
    ],
    ['a coscheduled Job', { ...JOB, labels: { 'scheduling.x-k8s.io/pod-group': 'g' } }, 'pod group ml/g'],
    ["KAI's Job", { ...JOB, annotations: { 'pod-group-name': 'g' } }, 'pod group ml/g'],
    ['a share of a GPU from KAI', { owner: 'apps/v1 StatefulSet s', annotations: { 'gpu-fraction': '0.5' } }, 'ml/p'],
    ["a Deployment's share from KAI", { ...SERVER, gpu: false, annotations: { 'gpu-memory': '2000' } }, 'evict'],
    [
      "KAI's reservation",
      { ...karpenter('true'), owner: undefined, labels: { app: 'kai-resource-reservation' } },
      'stay',
    ],
    ["a RayCluster's worker", { ...RAY, gpu: true }, 'RayCluster ml/c'],
    ['its head, without a GPU', RAY, 'RayCluster ml/c'],
    ['a RayService', SERVE, 'evict'],
    ['a RayService with autoscaler v2', { ...SERVE, restartPolicy: 'Never' }, 'evict'],
    [
      "a RayService's head that is not healthy yet",
      { ...RAY, labels: { ...RAY.labels, 'ray.io/serve': 'false' } },
      'evict',
    ],
    ['an allocated node of Slinky', slurm('Allocated', 'Drain'), 'ml/p'],
    ['a mixed one', slurm('Mixed', 'Drain'), 'ml/p'],
    ['a completing one', slurm('Idle', 'Completing', 'Drain'), 'ml/p'],
    ['an idle one that is not drained', slurm('Idle'), 'ml/p'],
    ['one that shows no state', slurm(), 'ml/p'],
    ['a drained one', { ...slurm('Idle', 'Drain'), gpu: true }, 'evict'],
    [
      'a worker of Soperator',
      { owner: 'apps.kruise.io/v1beta1 StatefulSet w', labels: { 'slurm.nebius.ai/worker': 'true' } },
      'ml/p',
    ],
    [
      'SkyPilot',
      { restartPolicy: 'Never', labels: { parent: 'skypilot', 'skypilot-cluster': 'dev' } },
      'SkyPilot cluster ml/dev',
    ],
    ['JupyterHub', { restartPolicy: 'OnFailure', labels: { component: 'singleuser-server' } }, 'ml/p'],
    ['vLLM', SERVER, 'evict'],
    ['a LeaderWorkerSet', { owner: 'apps/v1 StatefulSet l', gpu: true, labels: { [`${LWS}/name`]: 'l' } }, 'evict'],
    [
      "Longhorn's instance manager",
      { owner: 'longhorn.io/v1beta2 InstanceManager m', restartPolicy: 'Never' },
      'evict',
    ],
    [
      'an Actions listener',
      { owner: 'actions.github.com/v1alpha1 AutoscalingListener l', restartPolicy: 'Never' },
      'evict',
    ],
    [
      'an Actions runner',
      { owner: 'actions.github.com/v1alpha1 EphemeralRunner r', restartPolicy: 'Never' },
      'EphemeralRunner ml/r',
    ],
    ['a job of which only the sidecar runs', meshed('Never', { terminated: { exitCode: 0 } }), 'evict'],
    ['a job that runs beside its sidecar', meshed('Never', { running: {} }), 'Job ml/train'],
    ['one that is about to be restarted', meshed('OnFailure', { terminated: { exitCode: 1 } }), 'Job ml/train'],
    ['do-not-disrupt', karpenter('true'), 'ml/p'],
    ['do-not-disrupt, for a time that lasts', karpenter('1h30m'), 'ml/p'],
    ['do-not-disrupt, for a time that has run out', karpenter('59m30s'), 'evict'],
    ['do-not-disrupt, with no Go duration', karpenter('2d'), 'evict'],
    ['safe-to-evict: false', autoscaler('false'), 'ml/p'],
    ['safe-to-evict: on-completion', autoscaler('on-completion'), 'ml/p'],
    ['safe-to-evict: true', autoscaler('true'), 'evict'],
    ['a model server in a StatefulSet', { owner: 'apps/v1 StatefulSet s', gpu: true }, 'ml/p'],
    ['an unknown kind with a GPU', { owner: 'example.com/v1 Trainer t', gpu: true }, 'Trainer ml/t'],
    [
      'an unknown kind with a claim',
      { owner: 'example.com/v1 Trainer t', resourceClaims: [{ name: 'gpu' }] },
      'Trainer ml/t',
    ],
    [
      "a known kind's name in another group",
      { owner: 'example.com/v1 InstanceManager m', gpu: true },
      'InstanceManager ml/m',
    ],
    ["another maker's GPU", { containers: [{ resources: { limits: { 'gpu.intel.com/i915': '1' } } }] }, 'ml/p'],
    ['an unknown kind without a GPU', { owner: 'example.com/v1 Database d' }, 'evict'],
    ['a pod that has ended', { ...JOB, status: { phase: 'Succeeded' } }, 'stay'],
    ['a static pod', { gpu: true, annotations: { 'kubernetes.io/config.mirror': 'x' } }, 'stay'],
    ["a DaemonSet's", { ...karpenter('true'), owner: 'apps/v1 DaemonSet d' }, 'stay'],
    ["KMM's", { owner: 'kmm.sigs.x-k8s.io/v1beta1 NodeModulesConfig a', restartPolicy: 'OnFailure' }, 'stay'],
    ["Slipway's own task", { restartPolicy: 'Never', labels: { 'slipway.dev/step': 'x' } }, 'stay'],
    ['a deleted job in its grace period', { ...JOB, deletedAgo: -5 }, 'Job ml/train'],
    ['a deleted job that hangs', { ...JOB, deletedAgo: 1 }, 'stay'],
  ])('judges %s', (_, shape, verdict) => expect(verdictOf(shape)).toBe(verdict));

  const mpiJob = (type) => ({ mpiJobs: [objectOf('pi', { status: { conditions: conditionsOf('Created', type) } })] });
  const rayJob = (jobDeploymentStatus, ...more) => ({
    rayClusters: [objectOf('c', { owner: 'ray.io/v1 RayJob r' })],
    rayJobs: [objectOf('r', { status: { jobDeploymentStatus, rayClusterName: 'c' } }), ...more],
  });
  const guest = (jobDeploymentStatus) =>
    objectOf('guest', { spec: { clusterSelector: { 'ray.io/cluster': 'c' } }, status: { jobDeploymentStatus } });
  const machine = (status, evictionStrategy, standard) => ({
    machines: [
      objectOf('vm', { spec: { evictionStrategy }, status: { conditions: [{ type: 'LiveMigratable', status }] } }),
    ],
    kubeVirts: [objectOf('kubevirt', { spec: { configuration: { evictionStrategy: standard } } })],
  });
  const WAITED_VM = 'VirtualMachineInstance ml/vm';

  it.each([
    ['an MPIJob that runs', MPI, mpiJob('Running'), 'training job ml/pi'],
    ['an MPIJob that has succeeded', MPI, mpiJob('Succeeded'), 'evict'],
    ['an MPIJob that has failed', MPI, mpiJob('Failed'), 'evict'],
    ['an MPIJob that may not be read', MPI, {}, 'training job ml/pi'],
    ['a RayJob that runs', RAY, rayJob('Running'), 'RayCluster ml/c'],
    ['its head in SidecarMode', { ...RAY, restartPolicy: 'Never' }, rayJob('Running'), 'RayCluster ml/c'],
    [
      'its submitter, as part of its cluster',
      { ...JOB, owner: 'batch/v1 Job r' },
      rayJob('Running'),
      'RayCluster ml/c',
    ],
    ['a RayJob that is complete', { ...RAY, gpu: true }, rayJob('Complete'), 'evict'],
    ['a RayJob that has failed', RAY, rayJob('Failed'), 'evict'],
    ['its cluster, while another RayJob uses it', RAY, rayJob('Complete', guest('Running')), 'RayCluster ml/c'],
    ['a RayService that a RayJob uses', SERVE, { rayJobs: [guest('Running')] }, 'RayCluster ml/c'],
    ['a RayService that a RayJob has used', SERVE, { rayJobs: [guest('Complete')] }, 'evict'],
    ['a RayService, where RayJobs may not be read', SERVE, {}, 'RayCluster ml/c'],
    ['a VM that migrates', VM, machine('True', 'LiveMigrate'), 'evict'],
    ["a VM that migrates by the cluster's default", VM, machine('True', undefined, 'LiveMigrateIfPossible'), 'evict'],
    ['a VM that opts out of that', VM, machine('True', 'None', 'LiveMigrate'), WAITED_VM],
    ['a VM with no strategy', VM, machine('True'), WAITED_VM],
    ["a VM with a host's GPU", VM, machine('False', 'LiveMigrate'), WAITED_VM],
    ['a VM that may not be read', VM, {}, WAITED_VM],
  ])('judges %s by its owner', (_, shape, owners, verdict) => expect(verdictOf(shape, owners)).toBe(verdict));

  const labels = { team: 'ml' };
  it.each([
    ['podSelector adds a job', { ...SERVER, labels }, { jobs: { podSelector: 'team=ml' } }, 'ml/p'],
    ['evictSelector frees a server', { gpu: true, labels }, { jobs: { evictSelector: 'team=ml' } }, 'evict'],
    ['evictSelector leaves other pods alone', JOB, { jobs: { evictSelector: 'team=ml' } }, 'Job ml/train'],
    ['podSelector wins', { labels }, { jobs: { podSelector: 'team', evictSelector: 'team' } }, 'ml/p'],
    ["Slurm's jobs win", { ...slurm('Allocated'), labels }, { jobs: { evictSelector: 'team' } }, 'ml/p'],
    [
      'a pod may take longer to hang',
      { ...JOB, deletedAgo: 1 },
      { drain: { skipWaitForDeleteTimeout: '5m' } },
      'Job ml/train',
    ],
    ['a deletion migrates no VM', VM, { drain: { disableEviction: true } }, WAITED_VM],
  ])('follows the settings: %s', (_, shape, rules, verdict) =>
    expect(verdictOf(shape, machine('True', 'LiveMigrate'), rules)).toBe(verdict),
  );

  it('never evicts a running pod of an unknown system that holds a GPU or runs to an end', () => {
    const word = fc.stringMatching(/^[a-z]{1,8}$/);
    const shape = fc.record({
      owner: fc.option(
        fc
          .constantFrom('ReplicaSet', 'Job', 'StatefulSet', 'RayCluster', 'Thing')
          .map((kind) => `example.com/v1 ${kind} x`),
        { nil: undefined },
      ),
      labels: fc.dictionary(word, word),
      annotations: fc.dictionary(word, word),
      gpu: fc.boolean(),
      restartPolicy: fc.constantFrom('Always', 'Never', 'OnFailure'),
    });
    const isWaitedFor = (one) => namesOn(assess([one])).length === 1;
    fc.assert(
      fc.property(shape, (one) => isWaitedFor(one) === (one.gpu || one.restartPolicy !== 'Always')),
      { seed: 28 },
    );
  });

  const ON_DISK = { name: 'scratch', emptyDir: {} };
  it.each([
    ['in memory', { ...SERVER, volumes: [SHM] }, 'evict'],
    ["with Ray's logs", { ...SERVE, volumes: [SHM, { name: 'ray-logs', emptyDir: {} }] }, 'evict'],
    ['of that name elsewhere', { ...SERVER, volumes: [{ name: 'ray-logs', emptyDir: {} }] }, 'emptyDir'],
    ['on disk', { ...SERVER, volumes: [ON_DISK] }, 'emptyDir'],
    ['of a pod whose work is over', { ...MPI, volumes: [ON_DISK] }, 'evict'],
    ['of a VM that migrates', { ...VM, volumes: [ON_DISK] }, 'evict'],
    ['of a job that runs', { ...JOB, volumes: [ON_DISK] }, 'await'],
  ])("lets a maintenance's drain judge an emptyDir %s, and a plain drain refuse it", (_, shape, fate) => {
    const workloads = assess([shape], { ...NO_OWNERS, ...mpiJob('Succeeded'), ...machine('True', 'LiveMigrate') });
    const fateWith = (facts) => classifier({}, { daemonSets: [], now: NOW, ...facts })(workloads.podsOn('a')[0]);
    expect([fateWith({ workloads }), fateWith({})]).toEqual([fate, 'emptyDir']);
  });
});

describe('a job', () => {
  const ranks = (count, more) =>
    Array.from({ length: count }, (_, rank) => ({ ...JOB, name: `r${rank}`, node: `n${rank}`, ...more }));

  it('is named once, whatever its size, and with no setting that would evict it', () => {
    const workloads = assess(ranks(64));
    const jobs = ranks(64).flatMap(({ node }) => workloads.jobsOn(node));
    expect([describeJobs(jobs), jobs[0].nodes.length]).toEqual(['1 job to finish: Job ml/train (runs to an end)', 64]);
  });

  it.each([
    [{ owner: 'apps/v1 StatefulSet s', gpu: true }, NO_OWNERS, /ml\/p \(holds a GPU.*jobs\.evictSelector/],
    [{ labels: { 'slurm.nebius.ai/worker': 'true' } }, NO_OWNERS, /never ends by itself: first drain it in Slurm/],
    [VOLCANO, NO_OWNERS, /\(runs to an end\)$/],
    [RAY, { rayJobs: [objectOf('r', { status: { rayClusterName: 'c' } })] }, /\(runs the RayJob r\)$/],
    [RAY, {}, /listing rayjobs is not permitted\)$/],
  ])('says why it is waited for: %#', (shape, owners, words) =>
    expect(describeJobs(assess([shape], owners).jobsOn('a'))).toMatch(words),
  );

  it('is evicted with the pods that it had, and waited for once it starts again', () => {
    const evicts = toEvicted(assess(ranks(2)).jobsOn('n0'));
    const workloads = assess([...ranks(2), { ...JOB, name: 'again', age: 1 }], NO_OWNERS, { evicts });
    expect(['n0', 'n1', 'a'].map((node) => workloads.judge(workloads.podsOn(node)[0]).fate)).toEqual([
      'evict',
      'evict',
      'wait',
    ]);
    expect(workloads.jobsOn('a')).toMatchObject([{ hasRestarted: true }]);
  });
});

describe('a GPU service', () => {
  const LOADING = { status: { conditions: [] } };
  const member = (group, node, more) => ({
    name: `l-${group}-${node}`,
    node,
    owner: `apps/v1 StatefulSet l-${group}`,
    labels: { [`${LWS}/name`]: 'l', [`${LWS}/group-key`]: group },
    annotations: { [`${LWS}/size`]: '2' },
    ...more,
  });
  const host = (replica, node, more) => ({
    ...SERVE,
    name: `${replica}-${node}`,
    node,
    labels: { ...SERVE.labels, 'ray.io/worker-group-replica-name': replica },
    ...more,
  });
  const first = [member('0', 'a'), member('0', 'b')];
  const sets = {
    ...NO_OWNERS,
    statefulSets: [objectOf('l', { spec: { replicas: 2 } })],
    replicaSets: [objectOf('vllm-5d9', { spec: { replicas: 2 } })],
  };
  const waitsOf = (pods) => [...'abcd'].filter((node) => namesOn(assess(pods, sets), node).length > 0).join('');

  it.each([
    ['all its groups are Ready', [...first, member('1', 'c'), member('1', 'd')], ''],
    ['another group loads', [...first, member('1', 'c'), member('1', 'd', LOADING)], 'ab'],
    ['another group is stopping', [...first, member('1', 'c'), member('1', 'd', { deletedAgo: -1 })], 'ab'],
    ['another group lacks a pod', [...first, member('1', 'c')], 'ab'],
    ['another group has no pod at all', first, 'ab'],
    ["a Deployment's other replica is missing", [SERVER], 'a'],
    [
      "a Deployment's other replica is protected, and Ready",
      [SERVER, { ...karpenter('true'), name: 'q', node: 'b' }],
      'b',
    ],
    ['it has no GPU', [{ ...SERVER, gpu: false }], ''],
    [
      "a host of Ray's other replica loads",
      [host('r0', 'a'), host('r0', 'b'), host('r1', 'c'), host('r1', 'd', LOADING)],
      'ab',
    ],
  ])('makes the right nodes wait while %s', (_, pods, nodes) => expect(waitsOf(pods)).toBe(nodes));

  it('loses one replica of a node at a time', () => {
    const workloads = assess([SERVER, { ...SERVER, name: 'q' }], sets);
    const fateOf = classifier({}, { daemonSets: [], workloads, now: NOW });
    expect([workloads.podsOn('a').map(fateOf), namesOn(workloads)]).toEqual([['evict', 'await'], []]);
  });
});

it('makes a run of an earlier release wait for no service, since that run would skip the node', () => {
  const pods = [SERVER, { ...SERVER, name: 'q', node: 'b', status: { conditions: [] } }];
  expect([{}, { evictsJobs: false }].map((rules) => namesOn(assess(pods, NO_OWNERS, rules)))).toEqual([
    ['Deployment ml/vllm'],
    [],
  ]);
});
