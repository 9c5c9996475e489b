// The faults that monitors report in a node's conditions. Pure.
import type { GpuAction, XidActions } from '../../../../contracts/xids.js';
import type { Node, Pod } from '../../../../kube/objects.js';
import type { Diagnosis, GpuFault } from '../diagnose/causes.js';
import { pluginStatus } from '../diagnose/plugin-logs.js';
import { ofXid, worstOf } from './worst.js';

type Condition = NonNullable<NonNullable<Node['status']>['conditions']>[number];

export interface ConditionFacts {
  node: Node;
  /** Of the plugin or the DRA driver. */
  pod: Pod | undefined;
  xidActions: XidActions;
}

const GKE = 'XidCriticalError';
const EKS = 'AcceleratedHardwareReady';
/** These tell of software on the node. Code 122 is a missing IMEX daemon, which is normal without NVLink between nodes. */
const EKS_SOFTWARE = /^(FabricManagerNotRunning|DCGMError|DCGMHealthCode122)$/;
const EKS_HARDWARE =
  /^(detected \d+ |expected \d+ GPUs|GPU fabric health mask|DCGM (Diagnostic failed|detected \d+ GPUs|detected issues .* code (?!122$)))/;
const NVSENTINEL = /^(Gpu\w+Watch|SysLogs(XIDError|SXIDError|GPUFallenOff))$/;
const NVSENTINEL_ACTIONS: Record<string, GpuAction> = {
  NONE: 'none',
  CONTACT_SUPPORT: 'person',
  REPLACE_VM: 'person',
  RUN_FIELDDIAG: 'person',
};
const AKS: Record<string, GpuAction> = {
  GPUMissing: 'reboot',
  XIDErrors: 'reboot',
  NVLinkStatusInactive: 'reboot',
  IBLinkFlapping: 'none',
  GPUClockThrottling: 'none',
  UnhealthyNvidiaDevicePlugin: 'none',
};

const gpuIn = (text: string) => /\bGPU-[\da-f-]{36}/.exec(text)?.[0];

/** The reason is the last fault, and the message has them all. Only a restart of the agent clears them, so a plugin's restart is no repair. */
function faultsOfEks({ reason = '', message = '' }: Condition, own: XidActions): GpuFault[] {
  const gpu = gpuIn(message);
  const xids = [...`${reason} ${message}`.matchAll(/XID-?(\d+)/g)].map(([, xid = '']) => ofXid(xid, gpu, own));
  const isOfHardware =
    !(reason.includes('XID') || EKS_SOFTWARE.test(reason)) ||
    message.split('; ').some((entry) => EKS_HARDWARE.test(entry));
  return [
    ...xids.map((fault): GpuFault => (fault.action === 'restartPlugin' ? { ...fault, action: 'reboot' } : fault)),
    { gpu, action: isOfHardware ? 'reboot' : 'none' },
  ];
}

/** The message has an entry for each fault, which ends with its advice. */
function faultsOfNvSentinel({ type, message = '' }: Condition, own: XidActions): GpuFault[] {
  const entries = message
    .split(/(?<=Recommended Action=\w+;)/)
    .filter((entry) => /ErrorCode:|Recommended Action=/.test(entry));
  return (entries.length > 0 ? entries : [message]).map((entry) => {
    const gpu = gpuIn(entry);
    const xid = type === 'SysLogsXIDError' && /ErrorCode:(\d+)/.exec(entry)?.[1];
    if (xid) return ofXid(xid, gpu, own);
    if (entry.includes('DCGM_FR_IMEX_UNHEALTHY')) return { gpu, action: 'none' };
    return { gpu, action: NVSENTINEL_ACTIONS[/Recommended Action=(\w+)/.exec(entry)?.[1] ?? ''] ?? 'reboot' };
  });
}

function faultsIn(condition: Condition, own: XidActions): GpuFault[] {
  const { type, status, reason = '', message = '' } = condition;
  // EKS's condition says that all is well. Every other names a fault.
  if (status !== (type === EKS ? 'False' : 'True')) return [];
  if (type === EKS) return faultsOfEks(condition, own);
  if (NVSENTINEL.test(type)) return faultsOfNvSentinel(condition, own);
  if (type === GKE) return [...reason.matchAll(/"(\d+)": ?true/g)].map(([, xid = '']) => ofXid(xid, undefined, own));
  if (type === 'AMDGPUXgmi') return [{ action: 'person' }];
  const action = type.startsWith('AMDGPU') ? 'reboot' : Object.hasOwn(AKS, type) && AKS[type];
  return action ? [{ gpu: gpuIn(message), action }] : [];
}

/** A condition stays after a boot until its monitor writes it again. All these times are from the node's own clock. */
function isCurrent(condition: Condition, { action }: GpuFault, { node, pod }: ConditionFacts): boolean {
  const { type, message, lastHeartbeatTime = '', lastTransitionTime = '' } = condition;
  const readySince = node.status?.conditions?.find(({ type }) => type === 'Ready')?.lastTransitionTime ?? '';
  const runningSince = (pod && pluginStatus(pod)?.state?.running?.startedAt) ?? '';
  // GKE's message is the boot's id, and its condition lasts for the whole boot. A plugin's restart has dealt with a harmless Xid.
  if (type === GKE)
    return (
      message === node.status?.nodeInfo?.bootID && (action !== 'restartPlugin' || lastTransitionTime >= runningSince)
    );
  // NVSentinel writes only at an event, so a plugin's restart would hide a lasting fault.
  const since = NVSENTINEL.test(type) && action !== 'restartPlugin' ? [readySince] : [readySince, runningSince];
  return [lastHeartbeatTime, lastTransitionTime].some((time) => since.every((start) => time >= start));
}

export function reportedFaults(facts: ConditionFacts): Diagnosis[] {
  return (facts.node.status?.conditions ?? []).flatMap((condition): Diagnosis | [] => {
    const fault = worstOf(faultsIn(condition, facts.xidActions), (one) => one);
    if (!fault || !isCurrent(condition, fault, facts)) return [];
    const { type, status, reason, message } = condition;
    const evidence = [`${type} is ${status}`, reason, message].filter(Boolean).join(': ');
    return { code: 'GpuFaultReported', evidence, waitingHelps: false, fault };
  });
}
