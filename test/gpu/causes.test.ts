import { readFileSync } from 'node:fs';
import { describe, expect, it } from 'vitest';
import { CAUSES } from '../../src/activities/cluster/gpus/diagnose/causes.js';
import { diagnose } from '../../src/activities/cluster/gpus/diagnose/diagnose.js';
import { toFindings } from '../../src/activities/cluster/gpus/diagnose/findings.js';
import { testOutcomeOf } from '../../src/activities/gpu/verify/verify-pod.js';
import { runPlugin } from '../../src/demo/simulated-plugin.js';
import { foreignPlugin } from '../support/plugins.js';

const now = Date.parse('2026-01-01T12:00:00Z');
const ago = (seconds) => new Date(now - seconds * 1000).toISOString();
const REGISTERED =
  "I0101 10:00:00.000000       1 server.go:195] Registered device plugin for 'nvidia.com/gpu' with Kubelet";

const running = (seconds = 600) => ({ state: { running: { startedAt: ago(seconds) } } });
const crashed = (terminated = {}, restartCount = 1) => ({
  state: { waiting: { reason: 'CrashLoopBackOff' } },
  lastState: { terminated: { exitCode: 1, ...terminated } },
  restartCount,
});
const waiting = (reason, message) => ({ state: { waiting: { reason, message } } });
const event = (uid, reason, message, age = 1) => ({
  metadata: { creationTimestamp: ago(age) },
  involvedObject: { uid },
  type: reason.startsWith('Pull') ? 'Normal' : 'Warning',
  reason,
  message,
});
const refused = (message, age) => ({
  events: [event('plugin', 'FailedCreate', `Error creating: pods "x-" is forbidden: ${message}`, age)],
});
const helper = (image) => ({
  ...foreignPlugin({ name: 'helper', container: { name: 'helper', image } }),
  status: { numberReady: 0, desiredNumberScheduled: 1 },
});
const gpus = (allocatable, capacity = allocatable, name = 'nvidia.com/gpu') => ({
  allocatable: { [name]: allocatable },
  capacity: { [name]: capacity },
});
const NO_HANDLER = event('pod', 'FailedCreatePodSandBox', 'no runtime for "nvidia" is configured', 5);
const CREATING = waiting('ContainerCreating');

const ofAmd = (container, line) => ({
  spec: { container: { image: 'rocm/k8s-device-plugin' } },
  container,
  log: `AMD GPU device plugin for Kubernetes\n${line}`,
});

function verdictOn(signs) {
  const { container, init, log, status = {}, labels, taints, spec = {}, events = [], others = [], born = 3600 } = signs;
  const plugin = foreignPlugin({ metadata: { uid: 'plugin' }, ...spec });
  const node = {
    metadata: { name: 'a', labels, creationTimestamp: ago(born) },
    spec: { taints },
    status: { conditions: [{ type: 'Ready', status: 'True' }], ...status },
  };
  const pod = {
    metadata: { name: 'p', uid: 'pod', ownerReferences: [{ uid: 'plugin', controller: true }] },
    spec: { ...plugin.spec.template.spec, nodeName: 'a' },
    status: { containerStatuses: [{ name: 'nvidia-device-plugin-ctr', ...container }], initContainerStatuses: init },
  };
  const evidence = {
    nodes: [node],
    daemonSets: [plugin, ...others],
    pods: container ? [pod] : [],
    events,
    runtimeClasses: [],
    draOn: () => undefined,
  };
  return diagnose({ ...evidence, logOf: () => log, now, freshSince: now - 60_000 })[0].diagnosis;
}

it.each([
  ['SelectorMismatch', false, { spec: { nodeSelector: { gpu: 'yes' } } }],
  [
    'SelectorMismatch',
    true,
    { spec: { nodeSelector: { gpu: 'yes' } }, others: [helper('nfd/node-feature-discovery')] },
  ],
  ['UntoleratedTaint', false, { taints: [{ key: 'pool', effect: 'NoExecute' }] }],
  ['StartupTaint', true, { taints: [{ key: 'node.cilium.io/agent-not-ready', effect: 'NoSchedule' }] }],
  ['RuntimeClassMissing', false, { spec: { runtimeClassName: 'nvidia' } }],
  [
    'RuntimeClassMissing',
    true,
    { spec: { runtimeClassName: 'nvidia' }, born: 20, status: { nodeInfo: { kubeletVersion: 'v1.34.1+k3s1' } } },
  ],
  ['PodSecurityDenied', false, refused('violates PodSecurity "baseline:latest": hostPath volumes')],
  ['PodSecurityDenied', true, refused('violates PodSecurity "baseline:latest": hostPath volumes', 600)],
  ['PodSecurityDenied', true, refused('violates PodSecurity "baseline:latest": in the second of the start', 60)],
  ['QuotaDenied', false, refused('insufficient quota to match these scopes')],
  ['PodRefused', true, refused('a webhook said no')],
  [
    'RuntimeHandlerMissing',
    false,
    { container: CREATING, events: [NO_HANDLER, event('pod', 'DNSConfigForming', 'Nameserver limits were exceeded')] },
  ],
  [
    'RuntimeHandlerMissing',
    false,
    { container: CREATING, events: [event('pod', 'FailedCreatePodSandBox', 'failed to find runtime handler nvidia')] },
  ],
  [
    'RuntimeHandlerMissing',
    true,
    { container: CREATING, events: [NO_HANDLER], others: [helper('nvidia/k8s/container-toolkit')] },
  ],
  [
    'PluginStarting',
    true,
    { container: CREATING, events: [{ ...NO_HANDLER, involvedObject: { uid: 'an earlier pod' } }] },
  ],
  ['PluginStarting', true, { container: CREATING, events: [NO_HANDLER, event('pod', 'Pulling', 'Pulling image')] }],
  [
    'ImagePullFailed',
    false,
    {
      container: waiting('ImagePullBackOff', 'Back-off'),
      events: [event('pod', 'Failed', 'Failed to pull image: not found')],
    },
  ],
  ['ImagePullFailed', false, { container: waiting('InvalidImageName') }],
  ['ImagePullFailed', true, { container: waiting('ErrImagePull', 'dial tcp: i/o timeout') }],
  ['ImagePullFailed', true, { container: waiting('ErrImagePull', '429 Too Many Requests') }],
  [
    'DriverVersionMismatch',
    false,
    { container: crashed({ exitCode: 128, message: 'nvml error: driver/library version mismatch' }) },
  ],
  ['DriverNotLoaded', false, { container: crashed({ exitCode: 128, message: 'driver rpc error: timed out' }) }],
  [
    'DriverNotLoaded',
    true,
    {
      container: crashed(),
      log: 'Failed to initialize NVML: Driver Not Loaded\ninvalid device discovery strategy',
      others: [helper('nvcr.io/nvidia/driver')],
    },
  ],
  ['NvmlUnavailable', false, { container: crashed(), log: 'could not load NVML library' }],
  ['NvmlUnavailable', false, { container: crashed(), log: 'nvml init failed: ERROR_LIBRARY_NOT_FOUND' }],
  [
    'PluginIdle',
    false,
    { container: running(), log: 'Incompatible strategy detected auto\nNo devices found. Waiting indefinitely.' },
  ],
  [
    'WrongPluginDirectory',
    false,
    { container: running(), log: 'Could not register device plugin: context deadline exceeded\n'.repeat(2) },
  ],
  [
    'WrongPluginDirectory',
    true,
    { container: running(), log: 'Could not register device plugin: context deadline exceeded' },
  ],
  [
    'WrongPluginDirectory',
    false,
    { container: CREATING, events: [event('pod', 'FailedMount', 'hostPath type check failed')] },
  ],
  ['BadPluginConfig', false, { container: crashed(), log: 'unable to load config: number of replicas must be >= 2' }],
  ['MpsDaemonMissing', false, { container: running(), log: 'error waiting for MPS daemon' }],
  [
    'MpsDaemonMissing',
    true,
    { container: running(), log: 'error waiting for MPS daemon', others: [helper('mps-control-daemon')] },
  ],
  ['BadMigLayout', false, { container: crashed(), log: 'invalid MIG configuration' }],
  [
    'DriverNotLoaded',
    false,
    ofAmd(crashed(), 'F0101 10:00:00.000000 1 amdgpu.go:151] amdgpu driver unavailable. exiting with exit code 2'),
  ],
  [
    'MixedPartitions',
    false,
    ofAmd(crashed(), 'E0101 10:00:00.000000 1 main.go:1] Error occured: Partitions of different styles across GPUs'),
  ],
  [
    'WrongPluginDirectory',
    true,
    ofAmd(running(), 'gpu: Registration for endpoint amd.com_gpu\ngpu: Registration failed: refused'),
  ],
  ['PluginStarting', true, ofAmd(running(1), 'Received new list of plugins: [gpu]')],
  ['PluginIdle', false, ofAmd(running(), 'Handling incoming signals')],
  ['ResourceRenamed', false, { container: running(), status: gpus('8', '8', 'nvidia.com/gpu.shared') }],
  [
    'UnhealthyDevices',
    false,
    { container: running(), status: gpus('3', '4'), log: `${REGISTERED}\nXidCriticalError: Xid=79` },
  ],
  ['UnhealthyDevices', true, { container: running(), status: gpus('0', '4'), log: REGISTERED }],
  ['UnhealthyDevices', true, { container: running(5), status: gpus('3', '4') }],
  ['RegistrationLost', false, { container: running(), status: gpus('0'), log: REGISTERED }],
  ['PluginStarting', true, { container: running(5), log: REGISTERED }],
  [
    'EarlierLayerNotReady',
    true,
    { container: waiting('PodInitializing'), init: [{ name: 'toolkit-validation', ...running() }] },
  ],
  ['PluginCrashing', true, { container: crashed(), log: 'panic: nil map' }],
  ['PluginCrashing', false, { container: crashed({}, 3), log: 'panic: nil map' }],
  ['SecondPlugin', false, { others: [foreignPlugin({ name: 'second' })] }],
  ['NodeNotReady', true, { container: running(), status: { ...gpus('4'), conditions: [] } }],
])('%# finds %s, and waiting helps: %s', (code, waitingHelps, signs) => {
  expect(verdictOn(signs)).toMatchObject({ code, waitingHelps });
});

const OLD_IMAGE = 'nvcr.io/nvidia/k8s-device-plugin:v0.17.0';
const withOldPlugin = (hardware, signs) => ({
  spec: { container: { image: OLD_IMAGE } },
  log: runPlugin({ gpus: 4, ...hardware }, { image: OLD_IMAGE, env: { FAIL_ON_INIT_ERROR: 'false' } }).log.join('\n'),
  container: running(),
  ...signs,
});
const unstarted = (message) => ({ container: crashed({ exitCode: 128, reason: 'StartError', message }) });
const hookError = (cause) =>
  unstarted(
    `failed to create containerd task: failed to create shim task: OCI runtime create failed: runc create failed: unable to start container process: error during container init: error running hook #0: error running hook: exit status 1, stdout: , stderr: Auto-detected mode as 'legacy'\n${cause}: unknown`,
  );
const noHandlerOn = (nodeInfo, message) => ({
  container: CREATING,
  status: { nodeInfo },
  events: [
    event('pod', 'FailedCreatePodSandBox', `Failed to create pod sandbox: rpc error: code = Unknown desc = ${message}`),
  ],
});
const PCI = 'feature.node.kubernetes.io/pci-';

function expectCause(_, signs, code, evidence, fix = /./) {
  const [finding] = toFindings([{ node: { metadata: { name: 'a' } }, diagnosis: verdictOn(signs) }]);
  expect(finding).toMatchObject({ code, evidence: expect.stringMatching(evidence), fix: expect.stringMatching(fix) });
}

it.each([
  ['an Xid', withOldPlugin({ unhealthy: 1 }, { status: gpus('3', '4') }), 'UnhealthyDevices', /Xid=79 on Device=GPU-/],
  [
    'devices that an old release marks unhealthy',
    withOldPlugin({ refusesEvents: true }, { status: gpus('0', '4') }),
    'UnhealthyDevices',
    /Not Supported$/,
    /version: v0.20.0/,
  ],
  [
    'a library that does not start',
    withOldPlugin({ nvmlError: 'Not Supported' }),
    'NvmlInitFailed',
    /NVML: Not Supported/,
  ],
  [
    'a long chain of errors',
    withOldPlugin({ noMemoryQuery: true }, { container: crashed() }),
    'PluginCrashing',
    /error getting device memory: Not Supported$/,
    /version: v0.20.0/,
  ],
  [
    'MIG without privileges',
    { container: crashed(), log: 'error getting parent memory info: Insufficient Permissions' },
    'PluginCrashing',
    /Insufficient Permissions/,
    /privileged/,
  ],
  [
    'an init container that cannot start',
    {
      container: waiting('PodInitializing'),
      init: [{ name: 'check', ...hookError('nvml error: driver not loaded').container }],
    },
    'EarlierLayerNotReady',
    /init container check fails: .*driver not loaded/,
  ],
  [
    'an init container that hangs after a reboot',
    {
      container: { state: { terminated: { exitCode: 255, reason: 'Unknown' } } },
      init: [{ name: 'check', ...running() }],
      log: 'time="now" level=warning msg="error running command: nvidia-smi not found"\ncommand failed, retrying after 5 seconds',
    },
    'EarlierLayerNotReady',
    /init container check has not finished: .*nvidia-smi not found/,
  ],
  [
    'a container that cannot be created',
    {
      container: CREATING,
      events: [
        event('pod', 'Pulled', 'Image is present', 2),
        event('pod', 'Failed', 'Error: failed to generate spec: no such device'),
      ],
    },
    'ContainerRefused',
    /no such device/,
  ],
  [
    'no handler in CRI-O',
    noHandlerOn(
      { containerRuntimeVersion: 'cri-o://1.34.0' },
      'failed to find runtime handler nvidia from runtime list',
    ),
    'RuntimeHandlerMissing',
    /runtime handler nvidia/,
    /runtimeClassName: false.*CRI-O/,
  ],
  [
    'no handler in Docker',
    noHandlerOn({ containerRuntimeVersion: 'docker://27.1' }, 'RuntimeHandler "nvidia" not supported'),
    'RuntimeHandlerMissing',
    /not supported/,
    /Docker's default runtime/,
  ],
  [
    'no handler in RKE2',
    noHandlerOn({ kubeletVersion: 'v1.34.1+rke2r1' }, 'no runtime for "nvidia" is configured'),
    'RuntimeHandlerMissing',
    /no runtime/,
    /restart rke2/,
  ],
  [
    'a PCI label of another form',
    { spec: { nodeSelector: { [`${PCI}10de.present`]: 'true' } }, labels: { [`${PCI}0300_10de.present`]: 'true' } },
    'SelectorMismatch',
    /the node has .*pci-0300_10de.present/,
  ],
  [
    'fewer GPUs than the label says',
    { container: running(), status: gpus('6'), labels: { 'nvidia.com/gpu.count': '8' } },
    'TooFewGpus',
    /6 of 8/,
  ],
])('shows the cause of %s', expectCause);

describe("in failures that users have reported in NVIDIA's trackers", () => {
  it.each([
    [
      'gpu-operator 441',
      {
        container: crashed(),
        log: 'E0101 10:00:00.000000 1 main.go:123] failed to create FS watcher: too many open files',
      },
      'InotifyLimit',
      /too many open files/,
    ],
    [
      'k8s-device-plugin 28',
      hookError('nvidia-container-cli: ldcache error: process /sbin/ldconfig failed with error code: 127'),
      'ToolkitFailed',
      /ldcache error/,
    ],
    [
      'k8s-device-plugin 324',
      hookError('nvidia-container-cli: container error: cgroup subsystem devices not found'),
      'ToolkitFailed',
      /cgroup subsystem/,
    ],
    [
      'k8s-device-plugin 58',
      { container: running(), status: gpus('0', '2'), log: REGISTERED },
      'UnhealthyDevices',
      /0 of 2/,
    ],
    [
      'nvidia-docker 1252',
      hookError('nvidia-container-cli: initialization error: driver error: failed to process request'),
      'DriverNotLoaded',
      /failed to process request/,
    ],
    [
      'nvidia-docker 1121',
      unstarted(
        'OCI runtime create failed: unable to retrieve OCI runtime error: fork/exec /usr/bin/nvidia-container-runtime: no such file or directory: unknown',
      ),
      'ToolkitFailed',
      /no such file/,
    ],
    [
      'nvidia-docker 1780',
      hookError(
        'nvidia-container-cli: initialization error: load library failed: libnvidia-ml.so.1: cannot open shared object file: no such file or directory',
      ),
      'ToolkitFailed',
      /cannot open shared object/,
    ],
    [
      'nvidia-docker 1012',
      hookError('nvidia-container-cli: initialization error: cuda error: unknown error'),
      'ToolkitFailed',
      /cuda error/,
    ],
    [
      'nvidia-container-toolkit 434',
      {
        container: waiting(
          'CreateContainerError',
          'CDI device injection failed: unresolvable CDI devices nvidia.com/gpu=all',
        ),
      },
      'ToolkitFailed',
      /unresolvable CDI/,
      /cdi generate/,
    ],
  ])('finds the cause of %s', expectCause);

  const BANNER = '[Vector addition of 50000 elements]';
  it.each([
    ['gpu-operator 1017', 'system not yet initialized', /fabricmanager/],
    ['k8s-device-plugin 647', 'CUDA-capable device(s) is/are busy or unavailable', /compute mode/],
    ['gpu-operator 854', 'unknown error', /nvidia_uvm/],
  ])('explains the failed test of %s, with its two streams in either order', (_, cause, hint) => {
    const error = `Failed to allocate device vector A (error code ${cause})!`;
    for (const lines of [
      [error, BANNER],
      [BANNER, error],
    ]) {
      const { detail } = testOutcomeOf({ status: { phase: 'Failed' } }, lines.join('\n'));
      expect(detail).toContain(error);
      expect(detail).toMatch(hint);
    }
  });
});

it('finds nothing on a node whose GPUs are for virtual machines', () => {
  const labels = { 'nvidia.com/gpu.workload.config': 'vm-passthrough' };
  expect(
    verdictOn({ labels, spec: { nodeSelector: { 'nvidia.com/gpu.deploy.device-plugin': 'true' } } }),
  ).toBeUndefined();
});

it('finds nothing on a node that has recovered', () => {
  expect(
    verdictOn({ container: running(), status: gpus('1k'), log: `Could not register device plugin\n${REGISTERED}` }),
  ).toBeUndefined();
});

it('shows the raw evidence of an unknown case', () => {
  expect(verdictOn({ container: running(), log: 'I0101 10:00:00.000000 1 main.go:1] something new\n' })).toMatchObject({
    code: 'Unknown',
    evidence: expect.stringMatching(/its log ends: something new$/),
  });
});

it('has a section of the troubleshooting page for every code', () => {
  const page = readFileSync(new URL('../../docs/troubleshooting.md', import.meta.url), 'utf8');
  expect([...page.matchAll(/^### (\w+)$/gm)].map(([, code]) => code).sort()).toEqual(Object.keys(CAUSES).sort());
});
