// Which GPU has failed, and what would bring it back. Pure.
import type { XidActions } from '../../../../contracts/xids.js';
import type { Node, Pod } from '../../../../kube/objects.js';
import type { Diagnosis, GpuFault } from '../diagnose/causes.js';
import type { PluginLog } from '../diagnose/plugin-logs.js';
import { findDeviceFault, sinceRegistration } from '../diagnose/signs.js';
import type { DraNode } from '../dra.js';
import { reportedFaults } from './conditions.js';
import { describeLostNics } from './nics.js';
import { ofXid, worstOf } from './worst.js';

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

function faultBehind(facts: HealthFacts, { code }: Diagnosis): GpuFault | undefined {
  if (code === 'UnhealthyDevices') return faultInLog(facts);
  if (code === 'TaintedDevices') return faultInTaints(facts);
  return code === 'TooFewGpus' ? { action: 'reboot' } : undefined;
}

/** The node's diagnosis, with its worst fault. */
export function judgeHealth(facts: HealthFacts): Diagnosis | undefined {
  const { diagnosis, pod } = facts;
  const own = diagnosis && { ...diagnosis, fault: faultBehind(facts, diagnosis) };
  const reported = reportedFaults(facts);
  // A lost GPU crashes the plugin.
  const explainsCrash =
    own?.code === 'PluginCrashing' &&
    reported.some(({ fault }) => fault?.action === 'reboot' || fault?.action === 'person');
  // Otherwise nothing could prove a repair without a working plugin, so that comes first.
  if (own && !own.fault && own.code !== 'ResourceRenamed' && !explainsCrash)
    return { ...own, fault: { action: 'none' } };
  const lostNics = describeLostNics(facts.node);
  const ofNics: Diagnosis[] = lostNics
    ? [{ code: 'NicLost', evidence: lostNics, waitingHelps: false, fault: { action: 'reboot' } }]
    : [];
  // Of two faults with the same action, the one that names an Xid says more.
  const candidates = [...(own?.fault ? [own] : []), ...reported, ...ofNics].toSorted(
    (a, b) => Number(b.fault?.xid !== undefined) - Number(a.fault?.xid !== undefined),
  );
  const worst = worstOf(candidates, ({ fault }) => fault);
  if (!worst?.fault) return own;
  const action = worst.fault.action === 'restartPlugin' && !pod ? 'reboot' : worst.fault.action;
  return { ...worst, fault: { ...worst.fault, action } };
}

export function describeFault({ evidence, fault }: Diagnosis): string {
  if (fault?.xid === undefined) return evidence;
  return `Xid ${fault.xid}${fault.gpu ? ` on ${fault.gpu}` : ''}: ${fault.meaning}`;
}
