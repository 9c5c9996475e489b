// The rounds of a repair, and what they come to. Pure.
import { Failure } from '../../contracts/failures.js';
import type { NodeRow } from '../../contracts/maintenance.js';
import type { RepairRow } from '../../contracts/repair.js';
import { MOST_LISTED } from '../../contracts/report.js';
import { clip, few, plural } from '../../contracts/text.js';
import type { Tally } from '../maintenance/tally.js';

/** All that a repair hands on when it continues as new. A node whose repair fails goes into the next round. */
export interface Rounds {
  /** What the tests of speed have left open. */
  unproved?: string[];
  version: number;
  round: number;
  gpuNodes: number;
  rows: Record<string, RepairRow>;
  tally?: Tally | undefined;
}

const OUTCOMES: Record<NodeRow['outcome'], RepairRow['outcome']> = {
  done: 'repaired',
  notNeeded: 'recovered',
  gone: 'leftAlone',
  skipped: 'leftAlone',
  cancelled: 'leftAlone',
  failed: 'failed',
  pending: 'pending',
};

const namesOf = ({ rows }: Rounds, wanted: RepairRow['outcome']) =>
  Object.values(rows).flatMap(({ name, outcome }) => (outcome === wanted ? name : []));

/** What the next round searches for, if there is one. A later round takes only the nodes that have just failed. */
export function planRound(
  rounds: Rounds,
  maxAttempts: number,
): { failed?: string[]; isLastRound: boolean } | undefined {
  const failed = rounds.round > 1 ? namesOf(rounds, 'failed') : undefined;
  return failed?.length === 0 ? undefined : { failed, isLastRound: rounds.round > maxAttempts };
}

/** The rows after a round's maintenance has ended so. */
export function withEndings({ rows }: Rounds, endings: readonly NodeRow[]): Rounds['rows'] {
  const changed = endings.map(({ name, outcome, detail }): [string, RepairRow] => {
    const row = rows[name] as RepairRow;
    const words = [row.detail, detail ?? (outcome === 'cancelled' && 'its run was cancelled')];
    return [name, { ...row, outcome: OUTCOMES[outcome], detail: clip(words.filter(Boolean).join('; '), 600) }];
  });
  return { ...rows, ...Object.fromEntries(changed) };
}

export function attentionOf(rows: readonly RepairRow[]): string[] {
  const words = {
    handedOver: 'stays cordoned for a person',
    leftAlone: 'was left alone',
    reported: 'was not repaired',
  };
  return Object.entries(words).flatMap(([outcome, what]) =>
    rows.filter((row) => row.outcome === outcome).map(({ name, detail }) => `${name} ${what}: ${detail}`),
  );
}

export function concludeRepair(rounds: Rounds, dryRun = false) {
  const rows = Object.values(rounds.rows);
  const undone = dryRun ? [] : rows.filter(({ outcome }) => outcome === 'failed' || outcome === 'pending');
  if (undone[0]) {
    const message = `Cannot repair ${few(undone.map(({ name }) => name))}. ${undone[0].detail}`;
    throw new Failure('Unhealthy', 'NodesFailed', message);
  }
  const repaired = namesOf(rounds, 'repaired').length;
  const gpuNodes = plural(rounds.gpuNodes, 'GPU node');
  const done = dryRun ? `would repair ${namesOf(rounds, 'pending').length}` : `repaired ${repaired}`;
  return {
    summary:
      rows.length === 0 ? `No fault on ${gpuNodes}` : `Found a fault on ${rows.length} of ${gpuNodes}, and ${done}`,
    gpuNodes: rounds.gpuNodes,
    repaired,
    nodes: rows.slice(0, MOST_LISTED),
    attention: [...attentionOf(rows), ...(rounds.unproved ?? [])],
  };
}
