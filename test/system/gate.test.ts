// A node that is known to be faulty, or that Slipway has changed, takes work again only through the gate.
import { describe, expect, it } from 'vitest';
import { Nodes, Pods } from '../../src/kube/objects.js';
import { dcgmReport } from '../support/dcgm.js';
import { addJob, outcomesOf, REBOOT, rebootsOf, RECORD, recordOf } from '../support/maintenance.js';
import { GPU } from '../support/pods.js';
import { slipway } from '../support/processes.js';
import { addGpuNodes, raiseXid, repairRecordOf, reportCondition } from '../support/repair.js';
import { blocked, CONTROL_PLANE, failureOf, GPU_LABEL } from '../support/stack.js';
import { useStack } from '../support/use-stack.js';
import { addWorkload, ReplicaSets } from '../support/workloads.js';

const stack = useStack({ kinds: [ReplicaSets], confined: true });
const begin = (input) => stack.begin('repairGpu', { faultFor: '500ms', ...input });
const repair = async (input) => (await begin(input)).result();
const cordoned = async (names) =>
  (await Promise.all([...names].map(async (name) => ((await stack.isCordoned(name)) ? name : '')))).join('');
const patch = (name, change, options) => stack.kube.patch(Nodes, { name }, change, options);
const setResource = (name, resource, count) =>
  patch(
    name,
    { status: { capacity: { [resource]: count }, allocatable: { [resource]: count } } },
    { subresource: 'status' },
  );
const xidOfMonitor = (xid) => ({
  type: 'SysLogsXIDError',
  status: 'True',
  message: `ErrorCode:${xid} Recommended Action=RESTART_BM;`,
});
const TO_PERSON = { xidActions: { 79: 'person' } };

describe('a faulty node stays cordoned', () => {
  it.each([
    ['its job outlasts jobs.timeout', { jobs: { timeout: '1s' } }, (run) => run.result()],
    [
      'the repair is cancelled',
      {},
      (run) =>
        blocked(run, 'Jobs')
          .then(() => run.cancel())
          .then(() => failureOf(run)),
    ],
  ])('when %s', async (_, input, end) => {
    const machines = await addGpuNodes(stack, 'a');
    await addJob(stack, 'train', 'a');
    await raiseXid(stack, 'a', 79);
    const run = await begin(input);
    await expect.poll(() => cordoned('a')).toBe('a');
    await end(run);
    expect([await cordoned('a'), rebootsOf(machines), (await recordOf(stack, 'a')).reason]).toEqual([
      'a',
      [0],
      expect.stringContaining('before it had cured a'),
    ]);
  });

  it('when a maintenance takes it over from a terminated repair, and is cancelled', async () => {
    await addGpuNodes(stack, 'a');
    await addJob(stack, 'train', 'a');
    await raiseXid(stack, 'a', 79);
    const first = await begin();
    await expect.poll(() => cordoned('a')).toBe('a');
    await stack.terminate(first);
    const run = await stack.begin('maintainNodes', { nodes: ['a'], action: REBOOT });
    await expect.poll(() => recordOf(stack, 'a')).toMatchObject({ workflowId: run.id });
    await run.cancel();
    await failureOf(run);
    expect(await cordoned('a')).toBe('a');
  });

  it('when a monitor reports its fault again after the reboot', async () => {
    const machines = await addGpuNodes(stack, 'a');
    await reportCondition(stack, 'a', xidOfMonitor(64));
    const run = await begin({ maxAttempts: 1 });
    await expect.poll(() => rebootsOf(machines)).toEqual([1]);
    // Its time is later than the new plugin's start.
    await reportCondition(stack, 'a', xidOfMonitor(64), new Date(Date.now() + 60_000));
    const { nodes } = await run.result();
    expect([outcomesOf(nodes), rebootsOf(machines), await cordoned('a')]).toEqual([['a handedOver'], [1], 'a']);
    expect(nodes[0].detail).toMatch(/still has a fault: Xid 64/);
  });

  it('and goes to a person with the cause, when a pod forbids its drain', async () => {
    await addGpuNodes(stack, 'a');
    await addWorkload(stack, 'cache', 1, { volumes: [{ name: 'data', emptyDir: {} }] });
    await raiseXid(stack, 'a', 79);
    expect((await repair()).attention).toEqual([
      expect.stringMatching(/stays cordoned for a person: Xid 79.*default\/cache/),
    ]);
  });
});

describe('a maintenance', () => {
  it('does not reopen a node that has fewer GPUs than its label says, before and after', async () => {
    await addGpuNodes(stack, 'a', { gpus: 3 });
    await patch('a', { metadata: { labels: { 'nvidia.com/gpu.count': '4' } } });
    const { message } = await stack.failureOf('maintainNodes', { nodes: ['a'], action: REBOOT, timeout: '8s' });
    expect([message, await cordoned('a')]).toEqual([expect.stringContaining('4 GPUs again (it has 3)'), 'a']);
  });

  it('does not take a node that a repair has handed over for one that is back in service', async () => {
    const machines = await addGpuNodes(stack, 'a', { badGpu: 1 });
    const run = await stack.begin('maintainNodes', { nodes: ['a'], action: REBOOT });
    await failureOf(run);
    await raiseXid(stack, 'a', 79);
    expect(outcomesOf((await repair({ nodes: ['a'], ...TO_PERSON })).nodes)).toEqual(['a handedOver']);
    const again = await run.retry();
    await blocked(again, 'Gpus');
    expect([rebootsOf(machines), await cordoned('a')]).toEqual([[1], 'a']);
  });

  it('cordons a node again that is reinstalled during the manual work, and tests it', async () => {
    await addGpuNodes(stack, 'a');
    const run = await stack.begin('maintainNodes', { nodes: ['a'], action: { manual: {} } });
    await blocked(run, 'Person');
    await stack.kube.delete(Nodes, await stack.node('a'));
    await stack.kubelet.addNode({ name: 'a', labels: GPU_LABEL, machine: { gpus: 4 } });
    await expect.poll(() => recordOf(stack, 'a')).toMatchObject({ gpus: 4, hasBegun: true });
    expect(await cordoned('a')).toBe('a');
    await run.nodeDone('a');
    expect([outcomesOf((await run.result()).nodes), await cordoned('a')]).toEqual([['a done'], '']);
    expect(stack.proxy.requests.some(({ body }) => /slipway-verify/.test(body))).toBe(true);
  });
});

describe('returnNodes', () => {
  it('refuses a node until it has its GPUs and passes its test, and lets the others go', async () => {
    const [a] = await addGpuNodes(stack, 'ab');
    await stack.addNode('c');
    await raiseXid(stack, 'a', 79);
    await repair(TO_PERSON);
    await Promise.all([...'bc'].map((name) => stack.setCordon(name, true)));
    const command = (...args) =>
      slipway(['return-nodes', ...args, '--timeout', '2s', '--kubeconfig', stack.kubeconfigOf('returnNodes')], {
        env: stack.env,
      }).done;
    expect(await command('a', 'b', 'c')).toMatchObject({
      code: 1,
      stderr: expect.stringMatching(/Cannot return a\.[^]*4 GPUs again/),
    });
    expect(await cordoned('abc')).toBe('a');

    a.badGpu = 2;
    const plugin = (await stack.pods('kube-system')).find(({ spec }) => spec.nodeName === 'a');
    await stack.kube.delete(Pods, plugin, { gracePeriodSeconds: 0 });
    await expect.poll(() => stack.gpusOf('a')).toBe('4');
    expect([(await command('a')).code, await cordoned('a')]).toEqual([1, 'a']);
    a.badGpu = undefined;
    expect([(await command('a')).code, await cordoned('a'), (await repairRecordOf(stack, 'a')).handedOver]).toEqual([
      0,
      '',
      undefined,
    ]);
  });

  it('can be overridden by uncordon, which says what it overrides', async () => {
    await addGpuNodes(stack, 'a');
    await raiseXid(stack, 'a', 79);
    await repair(TO_PERSON);
    expect((await stack.run('uncordon', { nodes: ['a'] })).warnings).toEqual([
      expect.stringMatching(/overrides the gate for a \(Xid 79/),
    ]);
  });
});

describe('a repair', () => {
  it('is not held up by an unreadable record, or by a node that a technician has', async () => {
    const machines = await addGpuNodes(stack, 'abc');
    await patch('a', { metadata: { annotations: { [RECORD]: 'ticket 42' } }, spec: { unschedulable: true } });
    await blocked(await stack.begin('maintainNodes', { nodes: ['b'], action: { manual: {} } }), 'Person');
    await raiseXid(stack, 'c', 79);
    const { nodes, attention } = await repair();
    expect([outcomesOf(nodes), rebootsOf(machines)]).toEqual([
      ['c repaired', 'a leftAlone'],
      [0, 0, 1],
    ]);
    expect(attention).toEqual([expect.stringContaining(`cannot read its annotation ${RECORD}`)]);
  });

  it('stops a slow storm, and upkeep then starts no more repairs', async () => {
    await addGpuNodes(stack, 'abcd');
    await Promise.all([...'ab'].map((name) => raiseXid(stack, name, 79)));
    await repair(TO_PERSON);
    await raiseXid(stack, 'c', 79);
    expect([(await failureOf(await begin(TO_PERSON))).reason, await cordoned('abcd')]).toEqual(['TooManyFaulty', 'ab']);
    expect((await stack.failureOf('maintainCluster', { gpuRepair: TO_PERSON })).reason).toBe('TooManyFaulty');
  });

  it('leaves the reboot of a control-plane node to a person, unless it is allowed', async () => {
    await addGpuNodes(stack, 'a');
    await patch('a', { metadata: { labels: { [CONTROL_PLANE]: '' } } });
    await raiseXid(stack, 'a', 79);
    const outcomeWith = async (input) => outcomesOf((await repair({ dryRun: true, ...input })).nodes);
    expect([await outcomeWith({}), await outcomeWith({ allowCriticalNodes: true })]).toEqual([
      ['a handedOver'],
      ['a pending'],
    ]);
  });

  it('finds a lost NIC, and does not reopen the node without it', async () => {
    const machines = await addGpuNodes(stack, 'a');
    await setResource('a', 'rdma/ib', '4');
    await repair();
    await setResource('a', 'rdma/ib', '3');
    const { nodes } = await repair({ maxAttempts: 1, timeout: '8s' });
    expect([nodes, rebootsOf(machines)]).toMatchObject([
      [{ outcome: 'handedOver', detail: expect.stringContaining('3 of 4 rdma/ib') }],
      [1],
    ]);
  });

  it('names the Xid of a node in EKS Auto Mode, whose plugin has no pod', async () => {
    await stack.addNode('a', {
      labels: { 'eks.amazonaws.com/instance-gpu-count': '1' },
      hostDevices: { 'nvidia.com/gpu': [1, 0] },
    });
    await expect.poll(() => stack.gpusOf('a')).toBe('0');
    await reportCondition(stack, 'a', {
      type: 'AcceleratedHardwareReady',
      status: 'False',
      reason: 'NvidiaXID79Error',
    });
    expect((await repair({ dryRun: true })).nodes).toMatchObject([
      { action: 'reboot', detail: expect.stringContaining('Xid 79') },
    ]);
  });
});

describe('DCGM', () => {
  const PASSES = { dcgm: { output: dcgmReport({ memory: ['Pass'] }), exitCode: 0 } };
  const dcgmLimits = () =>
    stack.proxy.requests
      .filter(({ body }) => /slipway-verify.*dcgmi/.test(body))
      .map(({ body }) => JSON.parse(body).spec.initContainers[0].resources.limits);

  it('never runs beside a job, and takes one share where a container may have no more', async () => {
    await addGpuNodes(
      stack,
      'ab',
      { gpus: 1, ...PASSES },
      { timeSlicing: { replicas: 4, failRequestsGreaterThanOne: true } },
    );
    await addJob(stack, 'train', 'a', { container: { command: ['sleep', '3600'], ...GPU } });
    const { nodes } = await stack.run('verifyGpu', { dcgmLevel: 3 });
    expect([outcomesOf(nodes), dcgmLimits()]).toEqual([['a busy', 'b passed'], [{ 'nvidia.com/gpu': '1' }]]);
  });

  it('is left out under MIG', async () => {
    await addGpuNodes(stack, 'a', { labels: { ...GPU_LABEL, 'nvidia.com/gpu.product': 'A100-MIG-1g.5gb' } });
    const { passed, warnings } = await stack.run('verifyGpu', { dcgmLevel: 2 });
    expect([passed, warnings, dcgmLimits()]).toEqual([1, [expect.stringContaining('MIG')], []]);
  });
});

describe('the log of faults', () => {
  const report = (...args) =>
    slipway(['report', '--kubeconfig', stack.kubeconfigOf('fleetReport'), ...args], { env: stack.env }).done;

  it('stops repairs after two that did not cure, but cordons, until one returns or a run names its node', async () => {
    const machines = await addGpuNodes(stack, 'abcd');
    for (const machine of machines.slice(0, 2)) machine.badGpu = 0;
    await Promise.all([...'abcd'].map((name) => raiseXid(stack, name, 79)));
    const input = { maxFaulty: 4, maxAttempts: 1 };
    const { nodes } = await repair({ ...input, jobs: { maxWaiting: 0 } });
    expect([outcomesOf(nodes), rebootsOf(machines), await cordoned('abcd')]).toEqual([
      ['a handedOver', 'b handedOver', 'c leftAlone', 'd leftAlone'],
      [1, 1, 0, 0],
      'abcd',
    ]);
    stack.proxy.reset();
    expect((await repair(input)).attention).toContainEqual(
      expect.stringMatching(/^c was left alone.*repairs are stopped.*a and b/),
    );
    expect(stack.proxy.writes()).toEqual([]);

    machines[0].badGpu = undefined;
    await stack.run('returnNodes', { nodes: ['a'] });
    await repair({ ...input, nodeSelector: 'kubernetes.io/hostname=c' });
    await repair({ ...input, nodes: ['d'] });
    expect([rebootsOf(machines), await cordoned('abcd')]).toEqual([[1, 1, 1, 1], 'b']);
  });

  it('outlives a Node, keeps a reinstalled one closed, and is reported in every form', async () => {
    await addGpuNodes(stack, 'ab');
    await raiseXid(stack, 'a', 79);
    await reportCondition(stack, 'b', {
      type: 'GpuPowerWatch',
      status: 'True',
      message: '| <b> Recommended Action=CONTACT_SUPPORT;',
    });
    await repair();
    await stack.kube.delete(Nodes, await stack.node('b'));
    await repair();
    for (const pod of await stack.kube.list({ kind: Pods, fieldSelector: 'spec.nodeName=b' }))
      await stack.kube.delete(Pods, pod, { gracePeriodSeconds: 0 });
    await stack.kubelet.addNode({ name: 'b', labels: GPU_LABEL, machine: { gpus: 3 } });
    await expect.poll(() => stack.gpusOf('b')).toBe('3');
    expect((await stack.failureOf('returnNodes', { nodes: ['b'], timeout: '1s' })).message).toContain('4 GPUs again');
    expect([outcomesOf((await repair()).nodes), await cordoned('ab')]).toEqual([['b handedOver'], 'b']);

    expect(JSON.parse((await report('-o', 'json')).stdout)).toMatchObject({
      waiting: [{ node: 'b', why: expect.stringContaining('registered anew'), next: 'slipway return-nodes b' }],
      faults: [
        { node: 'b', outcome: 'handedOver', action: 'none' },
        {
          node: 'a',
          outcome: 'repaired',
          action: 'reboot',
          gpu: expect.stringMatching(/^GPU-/),
          evidence: expect.stringContaining('Xid 79'),
        },
      ],
    });
    expect((await report()).stdout).toMatch(/^Waiting for a person:[^]*Faults:[^]*2 faults in the last 24h/);
    expect((await report('-o', 'markdown')).stdout).toContain('\\| \\<b\\>');
    const clusters = stack.file('clusters.json', JSON.stringify(stack.fleet(2)));
    const { stdout } = await slipway(['roll-out', '--workflow', 'fleet-report', '--clusters', clusters, '-o', 'csv'], {
      env: stack.env,
    }).done;
    expect(
      stdout
        .trim()
        .split('\n')
        .map((line) => line.split(',')[1]),
    ).toEqual(['node', 'b', 'b', 'a', 'a']);
  });
});
