// A trace of faults, and what the replay assumes of each. The format is that of InfiniteHBD-Trace.
import { readFileSync } from 'node:fs';

const MINUTES_IN_A_DAY = 1440;
/** A reboot is what an operator tries first for these. Every other fault goes straight to a technician. */
const REBOOT_FIRST =
  /DBE|xid|unknow|nvidia-smi|GPU Lost|not found|Gid Error|NIC Lost|Kubelet|Panic|Server down|Readonly/i;

/**
 * The faults, with their times in minutes. A reboot cures a fault that is worth one and whose real outage took less
 * than a day. For any other fault, a technician takes as long as the real outage.
 */
export function readTrace(file) {
  const events = JSON.parse(readFileSync(file, 'utf8').replace(/^\uFEFF/, ''));
  const faults = [];
  for (const { node_id: node, event_time: day, event_type: type, fault_type: kind } of events) {
    const at = Math.round(day * MINUTES_IN_A_DAY);
    if (type === 'fault_start')
      faults.push({ node, at, what: kind.Desc, action: REBOOT_FIRST.test(kind.Desc) ? 'reboot' : 'person' });
    else {
      const fault = faults.find((one) => one.node === node && one.what === kind.Desc && !('outage' in one));
      fault.outage = at - fault.at;
      fault.isCurable = fault.action === 'reboot' && fault.outage < MINUTES_IN_A_DAY;
    }
  }
  return faults;
}

/** The faults of the hour that has the most. */
export function worstHour(faults) {
  const hours = faults.map(({ at }) => faults.filter((other) => other.at >= at && other.at < at + 60));
  return hours.toSorted((a, b) => b.length - a.length)[0];
}
