import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { judgeHealth } from '../../src/activities/cluster/gpus/health/faults.js';
import { describeMetrics } from '../../src/activities/cluster/gpus/health/metrics.js';
import { toAnnotations } from '../../src/activities/cluster/nodes/state.js';
import { judgeDcgm } from '../../src/activities/gpu/verify/dcgm.js';
import { planRepair } from '../../src/activities/repair/plan.js';
import { resolveMaxFaulty } from '../../src/contracts/repair.js';
import { explainXid, XIDS } from '../../src/contracts/xids.js';
import { dcgmReport } from '../support/dcgm.js';

const [BEFORE, BOOT, AFTER] = ['09', '10', '11'].map((hour) => `2026-01-01T${hour}:00:00Z`);
const REGISTERED = "Registered device plugin for 'nvidia.com/gpu' with Kubelet";
const xidLine = (xid) => `XidCriticalError: Xid=${xid} on Device=GPU-${xid}; marking device as unhealthy.`;

function faultOf({ code, condition, at = AFTER, ...facts }) {
  const ready = { type: 'Ready', status: 'True', lastTransitionTime: BOOT };
  const conditions = [ready, ...(condition ? [{ ...condition, lastHeartbeatTime: at, lastTransitionTime: at }] : [])];
  const node = { metadata: { name: 'a' }, status: { conditions } };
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
    ['AMDGPUXgmi', 'True', {}, { action: 'reboot' }],
  ])('is in %s when %s, in no other status, and only since the boot', (type, status, more, fault) => {
    const condition = { type, status, ...more };
    expect(faultOf({ condition })).toMatchObject(fault);
    const others = ['True', 'False', 'Unknown'].filter((other) => other !== status);
    for (const other of others) expect(faultOf({ condition: { ...condition, status: other } })).toBeUndefined();
    expect(faultOf({ condition, at: BEFORE })).toBeUndefined();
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

  it('passes only with a passed test, no failed one, and exit code 0', () => {
    const layouts = [fc.constantFrom('', '\t'), fc.constantFrom('\n', '\r\n')];
    const property = fc.property(tests, fc.constantFrom(0, 226), ...layouts, (given, exitCode, indent, newline) => {
      const log = ['Starting an embedded engine', dcgmReport(given, indent), ''].join('\n').replaceAll('\n', newline);
      const all = Object.values(given).flat();
      const { failure, results, blamesGpu = false } = judgeDcgm(log, exitCode);
      expect([!failure, results.length, blamesGpu]).toEqual([
        exitCode === 0 && all.includes('Pass') && !all.includes('Fail'),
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

  it('brakes above a fifth of the nodes, and never at two', () => {
    expect([1, 10, 100].map((nodes) => resolveMaxFaulty(undefined, nodes))).toEqual([2, 2, 20]);
  });
});
