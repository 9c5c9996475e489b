import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { STATUS_ONLY } from '../../src/activities/cluster/gpus/census.js';
import { promisedShares } from '../../src/activities/cluster/gpus/health/counts.js';
import { judgeHealth } from '../../src/activities/cluster/gpus/health/faults.js';
import { describeMetrics } from '../../src/activities/cluster/gpus/health/metrics.js';
import { describeLostNics } from '../../src/activities/cluster/gpus/health/nics.js';
import { layoutOf } from '../../src/activities/cluster/gpus/recorded-gpus.js';
import { toAnnotations } from '../../src/activities/cluster/nodes/state.js';
import { judgeDcgm } from '../../src/activities/gpu/verify/dcgm.js';
import { describeShortfalls, planRepair } from '../../src/activities/repair/plan.js';
import { resolveMaxFaulty } from '../../src/contracts/repair.js';
import { explainXid, XIDS } from '../../src/contracts/xids.js';
import { dcgmReport } from '../support/dcgm.js';

const [BEFORE, BOOT, AFTER] = ['09', '10', '11'].map((hour) => `2026-01-01T${hour}:00:00Z`);
const REGISTERED = "Registered device plugin for 'nvidia.com/gpu' with Kubelet";
const xidLine = (xid) => `XidCriticalError: Xid=${xid} on Device=GPU-${xid}; marking device as unhealthy.`;

function faultOf({ code, condition, at = AFTER, ...facts }) {
  const ready = { type: 'Ready', status: 'True', lastTransitionTime: BOOT };
  const conditions = [ready, ...(condition ? [{ ...condition, lastHeartbeatTime: at, lastTransitionTime: at }] : [])];
  const node = { metadata: { name: 'a' }, status: { conditions, nodeInfo: { bootID: 'boot' } } };
  return judgeHealth({ node, pod: { metadata: {} }, diagnosis: code && { code, evidence: '' }, ...facts })?.fault;
}

it('has one entry for each Xid, and reboots for one that it does not know', () => {
  const codes = XIDS.flatMap(([some]) => some);
  expect(new Set(codes).size).toBe(codes.length);
  expect([69, 109, 79, 54, 9999].map((xid) => explainXid(xid).action)).toEqual([
    'restartPlugin',
    'reboot',
    'reboot',
    'person',
    'reboot',
  ]);
  expect(explainXid(79, { 79: 'person' }).action).toBe('person');
});

describe('a fault', () => {
  it("is the worst Xid since the plugin's last registration", () => {
    const log = [xidLine(54), REGISTERED, xidLine(69), xidLine(79), xidLine(69)].join('\n');
    expect(faultOf({ code: 'UnhealthyDevices', log })).toMatchObject({ xid: 79, gpu: 'GPU-79', action: 'reboot' });
  });

  it.each([
    ['gpu-0 has gpu.nvidia.com/xid=79:NoSchedule', 'reboot'],
    ['gpu-0 has gpu.nvidia.com/gpu-lost:NoSchedule', 'reboot'],
    ['gpu-0 has example.com/reserved:NoSchedule', 'none'],
  ])('of the device taint "%s" needs: %s', (taint, action) => {
    expect(faultOf({ code: 'TaintedDevices', dra: { taints: [taint] } }).action).toBe(action);
  });

  it.each([
    ['AcceleratedHardwareReady', 'False', { reason: 'NvidiaXID79Error' }, { xid: 79, action: 'reboot' }],
    ['AcceleratedHardwareReady', 'False', { reason: 'DCGMError' }, { action: 'none' }],
    ['SysLogsXIDError', 'True', { message: 'ErrorCode:119 Recommended Action=COMPONENT_RESET;' }, { xid: 119 }],
    ['GpuPowerWatch', 'True', { message: 'Recommended Action=CONTACT_SUPPORT;' }, { action: 'person' }],
    ['GPUMissing', 'True', {}, { action: 'reboot' }],
    ['GPUClockThrottling', 'True', {}, { action: 'none' }],
    ['GpuMemWatch', 'True', { message: 'Recommended Action=REPLACE_VM;' }, { action: 'person' }],
    ['GpuMemWatch', 'True', { message: 'Recommended Action=RUN_FIELDDIAG;' }, { action: 'person' }],
    ['AMDGPUHang', 'True', {}, { action: 'reboot' }],
    ['AMDGPUXgmi', 'True', {}, { action: 'person' }],
  ])('is in %s when %s, in no other status, and only since the boot', (type, status, more, fault) => {
    const condition = { type, status, ...more };
    expect(faultOf({ condition })).toMatchObject(fault);
    const others = ['True', 'False', 'Unknown'].filter((other) => other !== status);
    for (const other of others) expect(faultOf({ condition: { ...condition, status: other } })).toBeUndefined();
    expect(faultOf({ condition, at: BEFORE })).toBeUndefined();
  });

  const eks = (reason, ...entries) => ({
    type: 'AcceleratedHardwareReady',
    status: 'False',
    reason,
    message: entries.join('; '),
  });
  const xidOfEks = (xid) => `detected XID-${xid} on the instance, review kernel logs for additional information.`;
  const codeOfEks = (code) => `DCGM detected issues in health check system with error code ${code}`;
  const gke = (reason, message = 'boot') => ({ type: 'XidCriticalError', status: 'True', reason, message });
  const nvlink = (...codes) => ({
    type: 'GpuNvlinkWatch',
    status: 'True',
    message: codes.map(([code, action]) => `ErrorCode:${code} GPU:0 Recommended Action=${action};`).join(''),
  });
  const IMEX = ['DCGM_FR_IMEX_UNHEALTHY', 'CONTACT_SUPPORT'];

  it.each([
    ["GKE's worst Xid", gke('{"63":true,"79":true}'), 'reboot', 79],
    ["GKE's Xid of another boot", gke('{"79":true}', 'earlier'), undefined],
    ["EKS's Xid before an error of software", eks('DCGMError', xidOfEks(79), 'no engine'), 'reboot', 79],
    ["EKS's worst Xid", eks('NvidiaXID63Error', xidOfEks(54), xidOfEks(63)), 'person', 54],
    ["EKS's harmless Xid, which only a reboot clears", eks('NvidiaXID63Error', xidOfEks(63)), 'reboot', 63],
    ["EKS's missing IMEX daemon", eks('DCGMHealthCode122', codeOfEks(122)), 'none'],
    ['another fault before that', eks('DCGMHealthCode122', codeOfEks(4), codeOfEks(122)), 'reboot'],
    ["NVSentinel's missing IMEX daemon", nvlink(IMEX), 'none'],
    ['another fault beside that', nvlink(IMEX, ['DCGM_FR_NVLINK_DOWN', 'RESTART_BM']), 'reboot'],
  ])('is read from %s', (_, condition, action, xid) => {
    const fault = faultOf({ condition });
    expect([fault?.action, fault?.xid]).toEqual([action, xid]);
  });

  it("ends with the plugin's restart only if it is harmless", () => {
    const podSince = (startedAt) => ({
      spec: { containers: [{ name: 'plugin', image: 'nvcr.io/nvidia/k8s-device-plugin:v0.20.0' }] },
      status: { containerStatuses: [{ name: 'plugin', state: { running: { startedAt } } }] },
    });
    const actionOf = (reason, pod) => faultOf({ condition: gke(reason), at: BOOT, pod })?.action;
    expect([podSince(BEFORE), podSince(AFTER)].map((pod) => actionOf('{"63":true}', pod))).toEqual([
      'restartPlugin',
      undefined,
    ]);
    expect(actionOf('{"79":true}', podSince(AFTER))).toBe('reboot');
    const condition = nvlink(['DCGM_FR_NVLINK_DOWN', 'RESTART_BM']);
    expect(faultOf({ condition, at: BOOT, pod: podSince(AFTER) })?.action).toBe('reboot');
  });

  it.each([
    ['PluginCrashing', 'reboot'],
    ['BadPluginConfig', 'none'],
  ])('behind %s, while a monitor has Xid 79, needs: %s', (code, action) => {
    expect(faultOf({ code, condition: eks('NvidiaXID79Error') }).action).toBe(action);
  });

  it('of configuration is never rebooted, whatever a monitor says', () => {
    expect(faultOf({ code: 'NoPlugin', condition: { type: 'GPUMissing', status: 'True' } }).action).toBe('none');
  });
});

it("reads only failed GPUs from dcgm-exporter's page", () => {
  const sample = (metric, gpu, value) => `DCGM_FI_DEV_${metric}{gpu="0",UUID="GPU-${gpu}",modelName="H100"} ${value}`;
  const healthy = ['# HELP DCGM_FI_DEV_XID_ERRORS Last XID', sample('XID_ERRORS', 'a', 0), sample('GPU_TEMP', 'a', 79)];
  expect(describeMetrics(healthy.join('\n'))).toBeUndefined();
  expect(describeMetrics([...healthy, sample('XID_ERRORS', 'b', 79)].join('\n'))).toBe(
    'dcgm-exporter: the last Xid of GPU-b was 79',
  );
});

describe("DCGM's output", () => {
  const statuses = fc.array(fc.constantFrom('Pass', 'Pass', 'Skip', 'Warn', 'Fail'), { maxLength: 3 });
  const tests = fc.dictionary(fc.constantFrom('software', 'memory', 'pcie'), statuses);

  const isSkipped = (own) => own.length > 0 && own.every((status) => status === 'Skip');
  const skipsHardware = ({ software = [], ...others }) =>
    Object.values(others).every(isSkipped) && [software, ...Object.values(others)].some(isSkipped);

  it('is no pass if it skipped every test of the hardware, and names those that it skipped otherwise', () => {
    expect(judgeDcgm(dcgmReport({ software: ['Pass'], memory: ['Skip'], pcie: ['Skip'] }), 0).failure).toMatch(
      /skipped.*memory, pcie/,
    );
    expect(judgeDcgm(dcgmReport({ software: ['Pass'], memory: ['Pass'], pcie: ['Skip'] }), 0)).toMatchObject({
      skipped: ['pcie'],
    });
  });

  it('passes only with a passed test, no failed one, and exit code 0', () => {
    const layouts = [fc.constantFrom('', '\t'), fc.constantFrom('\n', '\r\n')];
    const property = fc.property(tests, fc.constantFrom(0, 226), ...layouts, (given, exitCode, indent, newline) => {
      const log = ['Starting an embedded engine', dcgmReport(given, indent), ''].join('\n').replaceAll('\n', newline);
      const all = Object.values(given).flat();
      const { failure, results, blamesGpu = false } = judgeDcgm(log, exitCode);
      expect([!failure, results.length, blamesGpu]).toEqual([
        exitCode === 0 && all.includes('Pass') && !all.includes('Fail') && !skipsHardware(given),
        all.length,
        all.includes('Fail'),
      ]);
    });
    fc.assert(property, { seed: 1 });
  });

  it('is no pass when it is cut off', () => {
    const whole = dcgmReport({ memory: ['Pass'] });
    for (let end = 0; end < whole.length; end++) expect(judgeDcgm(whole.slice(0, end), 0).failure).toBeDefined();
  });

  it('blames no GPU for an error of configuration', () => {
    const log = dcgmReport({ software: ['Fail'] })
      .replace('"error_id"', '"error_severity"')
      .replace(': 4,', ': 5,');
    expect(judgeDcgm(log, 226)).toMatchObject({ failure: expect.stringContaining('software'), blamesGpu: false });
  });

  it('is read in the form of version 3 too', () => {
    const results = [{ gpu_id: '1', status: 'Fail', warnings: 'Too hot' }];
    const log = JSON.stringify({
      'DCGM GPU Diagnostic': { test_categories: [{ tests: [{ name: 'Stress', results }] }] },
    });
    expect(judgeDcgm(log, 226).results).toEqual([{ gpu: 1, test: 'Stress', status: 'Fail', message: 'Too hot' }]);
  });
});

describe('the plan of a repair', () => {
  it('counts only the attempts of the last week', () => {
    const now = Date.parse(AFTER);
    const property = fc.property(fc.array(fc.integer({ min: 0, max: 14 }), { maxLength: 4 }), (daysAgo) => {
      const attempts = daysAgo.map((days) => ({
        series: 's',
        action: 'reboot',
        at: new Date(now - days * 86_400_000).toISOString(),
      }));
      const node = { metadata: { name: 'a', annotations: toAnnotations({ repair: { attempts } }) } };
      const health = { node, diagnosis: { code: 'TooFewGpus', evidence: 'lost', fault: { action: 'reboot' } } };
      const { move } = planRepair(health, { maxAttempts: 2, held: new Set(), now });
      expect(move).toBe(daysAgo.filter((days) => days < 7).length < 2 ? 'pending' : 'handOver');
    });
    fc.assert(property, { seed: 1 });
  });

  const faultyWith = (annotations) => ({
    node: { metadata: { name: 'a', annotations }, spec: { unschedulable: annotations !== undefined } },
    diagnosis: { code: 'TooFewGpus', evidence: 'lost', fault: { action: 'reboot' } },
  });
  const RULES = { maxAttempts: 2, held: new Set(), now: Date.parse(AFTER) };

  it('gives a Talos node to a person, unless the run has a way to reboot it', () => {
    const health = faultyWith(undefined);
    health.node.status = { nodeInfo: { osImage: 'Talos (v1.11.2)' } };
    const moves = [true, false].map((needsShell) => planRepair(health, { ...RULES, needsShell }).move);
    expect(moves).toEqual(['handOver', 'pending']);
  });

  it('counts a node toward the brake for a day after its hand-over', () => {
    const counts = (handedOverAt) =>
      planRepair(faultyWith(toAnnotations({ repair: { attempts: [], handedOver: 'lost', handedOverAt } })), RULES)
        .isFaulty;
    expect([BEFORE, '2025-12-31T10:00:00Z', undefined].map(counts)).toEqual([true, false, false]);
  });

  it('names a node with fewer GPUs than others of its instance type', () => {
    const of = (name, type, sureCount) => ({
      node: { metadata: { name, labels: { 'node.kubernetes.io/instance-type': type } } },
      sureCount,
    });
    const health = [of('a', 'p5', 8), of('b', 'p5', 7), of('c', 'g5', 1), of('d', 'k3s', 2), of('e', 'k3s', 4)];
    expect(describeShortfalls(health)).toEqual(['b (7 of 8, as p5)']);
  });

  it('brakes above a fifth of the nodes, and never at two', () => {
    expect([1, 10, 100].map((nodes) => resolveMaxFaulty(undefined, nodes))).toEqual([2, 2, 20]);
  });
});

describe("a node's promised GPUs", () => {
  const pluginWith = (value) => ({
    metadata: {},
    spec: {
      containers: [
        { image: 'nvcr.io/nvidia/k8s-device-plugin:v0.20.0', env: [{ name: 'NVIDIA_VISIBLE_DEVICES', value }] },
      ],
    },
  });
  const COUNT = { 'nvidia.com/gpu.count': '8' };

  it.each([
    ['a CPU node', {}, undefined, undefined, 0],
    ['its capacity', {}, '8', undefined, 8],
    ['its label', COUNT, '7', pluginWith('all'), 8],
    ["EKS's label", { 'eks.amazonaws.com/instance-gpu-count': '8' }, '7', undefined, 8],
    ['a plugin that hides GPUs', COUNT, '2', pluginWith('0,1'), 2],
    [
      "GKE's shares of one GPU in eight",
      { ...COUNT, 'cloud.google.com/gke-max-shared-clients-per-gpu': '4' },
      '4',
      undefined,
      32,
    ],
  ])('follow from %s', (_, labels, gpus, pod, promised) => {
    const resources = gpus ? { 'nvidia.com/gpu': gpus } : {};
    const node = { metadata: { name: 'a', labels }, status: { capacity: resources, allocatable: resources } };
    expect(promisedShares(node, pod, STATUS_ONLY)).toBe(promised);
  });
});

describe("a node's record", () => {
  const nodeWith = (resources, record) => {
    const node = { metadata: { name: 'a' }, status: { capacity: resources, allocatable: resources } };
    return { ...node, metadata: { name: 'a', annotations: toAnnotations({ repair: { attempts: [], ...record } }) } };
  };

  it('promises its GPUs when all of them are gone', () => {
    const layout = layoutOf(nodeWith({ 'nvidia.com/gpu': '8' }));
    expect(promisedShares(nodeWith({ 'nvidia.com/gpu': '0' }, { gpus: 8, layout }), undefined, STATUS_ONLY)).toBe(8);
  });

  it.each([
    [{ 'rdma/ib': '0' }, '0 of 4 rdma/ib'],
    [{ 'rdma/ib': '0', 'rdma/fast': '4' }, undefined],
  ])('promises its NICs, until they get another name: %j', (resources, lost) => {
    expect(describeLostNics(nodeWith(resources, { nics: { 'rdma/ib': 4 } }))).toBe(lost);
  });
});
