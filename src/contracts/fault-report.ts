import { z } from 'zod';
import { timeout } from './cluster.js';
import { duration, toMs } from './duration.js';
import type { Permission } from './permissions.js';

/** How long a cluster keeps a fault after its end. */
export const KEPT_FOR = '28d';
/** Of one result. */
export const MOST_FAULT_ROWS = 500;

/** The first three are of a fault that lasts. `returned` is by a person, and `gone` is of a Node that was deleted. */
export const FAULT_OUTCOMES = ['handedOver', 'notCured', 'open', 'repaired', 'recovered', 'returned', 'gone'] as const;
export type FaultOutcome = (typeof FAULT_OUTCOMES)[number];

export const reportOptions = {
  since: duration
    .refine((text) => toMs(text) <= toMs(KEPT_FOR), `must be at most ${KEPT_FOR}, since a cluster keeps no more`)
    .default('24h')
    .describe('How far back to report'),
  timeout: timeout('1m'),
};

const cluster = z.string().optional().describe('Only in a roll-out');

const personRow = z.object({
  cluster,
  node: z.string(),
  since: z.string().optional(),
  why: z.string(),
  next: z.string(),
});

const faultRow = z.object({
  cluster,
  node: z.string(),
  since: z.string(),
  until: z.string().optional(),
  gpu: z.string().optional(),
  serial: z.string().optional(),
  evidence: z.string(),
  action: z.string(),
  outcome: z.enum(FAULT_OUTCOMES),
  gpuHours: z.number(),
});

export const faultReport = z.object({
  waiting: z.array(personRow).describe('The nodes that wait for a person, the longest wait first'),
  faults: z
    .array(faultRow)
    .describe('The faults of that time. Those that need a person come first, and then the newest'),
  gpuHoursLost: z
    .number()
    .describe("All GPUs of each faulty node, from the fault's first sight until the node's return"),
  repeatOffenders: z
    .array(z.object({ cluster, node: z.string(), faults: z.int() }))
    .describe(`The nodes with more than one fault in the last ${KEPT_FOR}`),
});

export type FaultReport = z.infer<typeof faultReport>;

export const roundHours = (hours: number) => Math.round(hours * 10) / 10;

export function inOrder(faults: FaultReport['faults']): FaultReport['faults'] {
  const rank = ({ outcome }: { outcome: FaultOutcome }) =>
    Math.min(FAULT_OUTCOMES.indexOf(outcome), FAULT_OUTCOMES.indexOf('repaired'));
  return faults
    .toSorted((a, b) => rank(a) - rank(b) || Date.parse(b.since) - Date.parse(a.since))
    .slice(0, MOST_FAULT_ROWS);
}

export const longestFirst = (waiting: FaultReport['waiting']) =>
  waiting.toSorted((a, b) => (a.since ?? '').localeCompare(b.since ?? '')).slice(0, MOST_FAULT_ROWS);

/** The warning for a report that has no room for more faults. */
export function describeCut(report: FaultReport | undefined): string[] {
  const isFull = report?.faults.length === MOST_FAULT_ROWS;
  return isFull ? [`Only the first ${MOST_FAULT_ROWS} faults are listed. The GPU-hours are of all`] : [];
}

/** Adds one cluster's report to a fleet's. */
export function mergeFaultReports(whole: FaultReport | undefined, part: FaultReport, cluster: string): FaultReport {
  const add = <Row>(rows: Row[] = [], more: Row[]) => [...rows, ...more.map((row) => ({ cluster, ...row }))];
  return {
    waiting: longestFirst(add(whole?.waiting, part.waiting)),
    faults: inOrder(add(whole?.faults, part.faults)),
    gpuHoursLost: roundHours((whole?.gpuHoursLost ?? 0) + part.gpuHoursLost),
    repeatOffenders: add(whole?.repeatOffenders, part.repeatOffenders)
      .sort((a, b) => b.faults - a.faults)
      .slice(0, MOST_FAULT_ROWS),
  };
}

export const faultLogPermissions: Permission[] = [
  { resource: 'configmaps', verbs: ['get', 'create', 'patch'], namespace: 'kube-system' },
];

export const reportPermissions: Permission[] = [
  { resource: 'nodes', verbs: ['list'] },
  { resource: 'configmaps', verbs: ['get'], namespace: 'kube-system' },
];
