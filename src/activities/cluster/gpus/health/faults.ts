// Which GPU has failed, and what would bring it back. Pure.
import { explainXid, GPU_ACTIONS, type GpuAction, type XidActions } from '../../../../contracts/xids.js';
import type { Node, Pod } from '../../../../kube/objects.js';
import type { Diagnosis, GpuFault } from '../diagnose/causes.js';
import { type PluginLog, pluginStatus } from '../diagnose/plugin-logs.js';
import { findDeviceFault, sinceRegistration } from '../diagnose/signs.js';
import type { DraNode } from '../dra.js';

export interface HealthFacts {
  node: Node;
  /** From the counts and the pod. */
  diagnosis: Diagnosis | undefined;
  /** Of the plugin or the DRA driver, with the log of its current container. */
  pod: Pod | undefined;
  log: PluginLog;
  dra: DraNode | undefined;
  xidActions: XidActions;
}

type Condition = NonNullable<NonNullable<Node['status']>['conditions']>[number];

const NVSENTINEL = /^(Gpu\w+Watch|SysLogs(XIDError|SXIDError|GPUFallenOff))$/;
const NVSENTINEL_ACTIONS: Record<string, GpuAction> = { NONE: 'none', CONTACT_SUPPORT: 'person' };
const EKS = 'AcceleratedHardwareReady';
/** These tell of software on the node, and not of a GPU. */
const EKS_SOFTWARE = /^(FabricManagerNotRunning|DCGMError)$/;
const AKS: Record<string, GpuAction> = {
  GPUMissing: 'reboot',
  XIDErrors: 'reboot',
  NVLinkStatusInactive: 'reboot',
  IBLinkFlapping: 'none',
  GPUClockThrottling: 'none',
  UnhealthyNvidiaDevicePlugin: 'none',
};

const costOf = (action: GpuAction) => GPU_ACTIONS.indexOf(action);

function worstOf<T>(items: readonly T[], faultOf: (item: T) => GpuFault | undefined): T | undefined {
  const cost = (item: T) => costOf(faultOf(item)?.action ?? 'none');
  return items.toSorted((a, b) => cost(b) - cost(a))[0];
}

const ofXid = (xid: string, gpu: string | undefined, own: XidActions): GpuFault => ({
  gpu,
  xid: Number(xid),
  ...explainXid(Number(xid), own),
});

function faultInLog({ diagnosis, log, xidActions }: HealthFacts): GpuFault {
  // The diagnosis has found that the plugin's release or its privileges are the cause.
  if (diagnosis?.fix) return { action: 'none' };
  if (typeof log !== 'string') return { action: 'reboot' };
  const current = sinceRegistration(log);
  const xids = [...current.matchAll(/XidCriticalError: Xid=(\d+)(?: on Device=([\w-]+))?/g)];
  const faults = xids.map(([, xid = '', gpu]) => ofXid(xid, gpu, xidActions));
  // A plugin that has marked nothing has only lost touch with its kubelet.
  return worstOf(faults, (one) => one) ?? { action: findDeviceFault(current) ? 'reboot' : 'restartPlugin' };
}

/** Any other taint is a person's decision. */
function faultInTaints({ dra, xidActions }: HealthFacts): GpuFault {
  const faults = (dra?.taints ?? []).flatMap((text): GpuFault | [] => {
    const [, gpu, kind, xid] = /^(\S+) has gpu\.nvidia\.com\/(xid|gpu-lost)(?:=(\d+))?/.exec(text) ?? [];
    if (kind === 'xid' && xid) return ofXid(xid, gpu, xidActions);
    return kind ? { gpu, action: 'reboot' } : [];
  });
  return worstOf(faults, (one) => one) ?? { action: 'none' };
}

function faultInCondition(
  { type, status, reason = '', message = '' }: Condition,
  own: XidActions,
): GpuFault | undefined {
  // EKS's condition says that all is well. Every other names a fault.
  if (status !== (type === EKS ? 'False' : 'True')) return undefined;
  const gpu = /\bGPU-[\da-f-]{36}/.exec(message)?.[0];
  if (type === EKS) {
    const xid = /^NvidiaXID(\d+)Error$/.exec(reason)?.[1];
    return xid ? ofXid(xid, gpu, own) : { gpu, action: EKS_SOFTWARE.test(reason) ? 'none' : 'reboot' };
  }
  if (NVSENTINEL.test(type)) {
    const xids = type === 'SysLogsXIDError' ? [...message.matchAll(/ErrorCode:(\d+)/g)] : [];
    const advice = [...message.matchAll(/Recommended Action=(\w+)/g)];
    const faults: GpuFault[] =
      xids.length > 0
        ? xids.map(([, xid = '']) => ofXid(xid, gpu, own))
        : advice.map(([, word = '']) => ({ gpu, action: NVSENTINEL_ACTIONS[word] ?? 'reboot' }));
    return worstOf(faults, (one) => one) ?? { gpu, action: 'reboot' };
  }
  const action = type.startsWith('AMDGPU') ? 'reboot' : Object.hasOwn(AKS, type) && AKS[type];
  return action ? { gpu, action } : undefined;
}

/** A condition stays after a boot until its monitor writes it again. All these times are from the node's own clock. */
function isCurrent(
  { lastHeartbeatTime = '', lastTransitionTime = '' }: Condition,
  { node, pod }: HealthFacts,
): boolean {
  const readySince = node.status?.conditions?.find(({ type }) => type === 'Ready')?.lastTransitionTime ?? '';
  const runningSince = (pod && pluginStatus(pod)?.state?.running?.startedAt) ?? '';
  return [lastHeartbeatTime, lastTransitionTime].some((time) => time >= readySince && time >= runningSince);
}

function fromConditions(facts: HealthFacts): Diagnosis[] {
  return (facts.node.status?.conditions ?? []).flatMap((condition): Diagnosis | [] => {
    const fault = faultInCondition(condition, facts.xidActions);
    if (!fault || !isCurrent(condition, facts)) return [];
    const { type, status, reason, message } = condition;
    const evidence = [`${type} is ${status}`, reason, message].filter(Boolean).join(': ');
    return { code: 'GpuFaultReported', evidence, waitingHelps: false, fault };
  });
}

function faultBehind(facts: HealthFacts, { code }: Diagnosis): GpuFault | undefined {
  if (code === 'UnhealthyDevices') return faultInLog(facts);
  if (code === 'TaintedDevices') return faultInTaints(facts);
  return code === 'TooFewGpus' ? { action: 'reboot' } : undefined;
}

/** The node's diagnosis, with its worst fault. */
export function judgeHealth(facts: HealthFacts): Diagnosis | undefined {
  const { diagnosis, pod } = facts;
  const own = diagnosis && { ...diagnosis, fault: faultBehind(facts, diagnosis) };
  // Without a working plugin nothing could prove a repair, so that comes first.
  if (own && !own.fault && own.code !== 'ResourceRenamed') return { ...own, fault: { action: 'none' } };
  const candidates = [...(own?.fault ? [own] : []), ...fromConditions(facts)];
  const worst = worstOf(candidates, ({ fault }) => fault);
  if (!worst?.fault) return own;
  const action = worst.fault.action === 'restartPlugin' && !pod ? 'reboot' : worst.fault.action;
  return { ...worst, fault: { ...worst.fault, action } };
}

export function describeFault({ evidence, fault }: Diagnosis): string {
  if (fault?.xid === undefined) return evidence;
  return `Xid ${fault.xid}${fault.gpu ? ` on ${fault.gpu}` : ''}: ${fault.meaning}`;
}
