import { formatTime, toMs } from '../../contracts/duration.js';
import {
  describeCut,
  type FaultReport,
  inOrder,
  longestFirst,
  MOST_FAULT_ROWS,
  reportOptions,
  roundHours,
} from '../../contracts/fault-report.js';
import { clip, few, groupBy, plural } from '../../contracts/text.js';
import { nameOf, type Node, Nodes } from '../../kube/objects.js';
import { endOf, type Fault, isOpen, readFaults } from '../cluster/gpus/health/fault-log.js';
import { isInManualWork, stateOf } from '../cluster/nodes/state.js';
import { defineActivity, inputOf } from '../ops/activity.js';

const HOUR_MS = 3_600_000;
const toSecond = (time: string) => formatTime(Date.parse(time));

function toPersonRow(node: Node): FaultReport['waiting'] {
  const name = nameOf(node);
  const { repair, maintenance, acceptance } = stateOf(node);
  const row = (why: string, since: string | undefined, next = `slipway return-nodes ${name}`) => [
    { node: name, since: since && toSecond(since), why: clip(why, 300), next },
  ];
  if (repair?.handedOver) return row(repair.handedOver, repair.handedOverAt);
  if (maintenance?.state === 'failed') return row(maintenance.reason ?? 'Its maintenance failed', maintenance.at);
  if (acceptance?.rejection) return row(acceptance.rejection, acceptance.at, `slipway accept-nodes ${name}`);
  if (!maintenance || !isInManualWork(node)) return [];
  return row(
    'It waits for the manual work',
    maintenance.at,
    `slipway node-done ${maintenance.workflowId.replace(`/${name}`, '')} ${name}`,
  );
}

/** `now` is on the API server's clock. Pure. */
export function toFaultReport(
  faults: readonly Fault[],
  cordoned: readonly Node[],
  from: number,
  now: number,
): FaultReport {
  const hoursOf = (fault: Fault) =>
    (fault.gpus * Math.max(0, endOf(fault, now) - Math.max(from, Date.parse(fault.since)))) / HOUR_MS;
  const recent = faults.filter((fault) => endOf(fault, now) >= from);
  const rows = recent.map((fault) => {
    const { node, since, goneAt, until = goneAt, gpu, serial, evidence, actions } = fault;
    const outcome = goneAt && isOpen(fault) ? 'gone' : fault.outcome;
    const action = actions.join(', ') || 'none';
    return {
      node,
      since: toSecond(since),
      until: until && toSecond(until),
      gpu,
      serial,
      evidence,
      action,
      outcome,
      gpuHours: roundHours(hoursOf(fault)),
    };
  });
  const counts = [...groupBy(faults, ({ node }) => node)].map(([node, own]) => ({ node, faults: own.length }));
  return {
    waiting: longestFirst(cordoned.flatMap(toPersonRow)),
    faults: inOrder(rows),
    gpuHoursLost: roundHours(recent.reduce((sum, fault) => sum + hoursOf(fault), 0)),
    repeatOffenders: counts
      .filter(({ faults }) => faults > 1)
      .sort((a, b) => b.faults - a.faults)
      .slice(0, MOST_FAULT_ROWS),
  };
}

export const reportFaults = defineActivity(inputOf(reportOptions), async (attempt, { since }) => {
  const { kube } = attempt;
  const [faults, cordoned] = await Promise.all([
    readFaults(attempt),
    kube.list({ kind: Nodes, fieldSelector: 'spec.unschedulable=true' }),
  ]);
  const report = toFaultReport(faults, cordoned, kube.now() - toMs(since), kube.now());
  for (const warning of describeCut(report)) attempt.report.warn(warning);
  const waiting =
    report.waiting.length > 0 ? `. Waiting for a person: ${few(report.waiting.map(({ node }) => node))}` : '';
  return {
    ...report,
    summary: `${plural(report.faults.length, 'fault')} in the last ${since}, and ${report.gpuHoursLost} GPU-hours lost${waiting}`,
  };
});
