// How the nodes of one group compare. A pair runs at the speed of its slower node, so one fast result clears a node. Pure.
import { groupBy } from '../../contracts/text.js';
import type { AcceptanceRecord, RoundResult } from '../cluster/nodes/state.js';

/** Healthy GPUs differ by about 5%. At 95%, half of all runs on 64 nodes would blame a healthy one. */
const SHARE = 0.9;
const SLOW_RESULTS_OF_A_RACK = 4;

export interface Member {
  name: string;
  rack?: string | undefined;
  results: RoundResult[];
  failedTest?: AcceptanceRecord['failedTest'];
}

export interface Limits {
  floors?: Record<string, number> | undefined;
  /** The references of an earlier test, for a group of one or two. */
  stored?: Record<string, number> | undefined;
}

export interface Test {
  name: string;
  unit: string;
  isOfPair: boolean;
  reference: number;
  /** What its peers ask of a node. `limit` also has the floor. */
  peerLimit: number;
  limit: number;
  /** The same between racks, where links may be slower by design. */
  acrossLimit: number;
}

export function upperQuartile(values: readonly number[]): number {
  const sorted = values.filter((value) => value > 0).sort((a, b) => a - b);
  return sorted[Math.ceil(0.75 * (sorted.length - 1))] ?? 0;
}

export const own = <T>(record: Record<string, T> | undefined, key: string) =>
  record && Object.hasOwn(record, key) ? record[key] : undefined;

/** No figure counts as 0. Nor has a pair that did not finish any figure, since its worst NIC may have printed none. */
export const valueIn = ({ figures, error }: RoundResult, { name, isOfPair }: Pick<Test, 'name' | 'isOfPair'>) =>
  isOfPair && error !== undefined ? 0 : (own(figures, name)?.value ?? 0);

export const resultsFor = ({ results }: Member, { isOfPair }: Pick<Test, 'isOfPair'>) =>
  results.filter(({ isVoid, partner }) => !isVoid && (!isOfPair || partner !== undefined));

export const scoreOf = (member: Member, test: Pick<Test, 'name' | 'isOfPair'>) =>
  Math.max(0, ...resultsFor(member, test).map((result) => valueIn(result, test)));

export const hasSucceeded = ({ results }: Member) => results.some(({ error }) => error === undefined);

export const hadPartner = ({ results }: Member) => results.some(({ partner }) => partner !== undefined);

const hasFigures = ({ results }: Member) => results.some(({ figures }) => Object.keys(figures).length > 0);

export class Scores {
  readonly tests: Test[];
  readonly hasRacks: boolean;
  /** Too few nodes have figures to judge each other. */
  readonly isSmall: boolean;
  /** By rack, with the evidence. */
  readonly slowUplinks = new Map<string, { test: Test; value: number; reference: number }>();
  private readonly byName: Map<string, Member>;
  private readonly cleared: Set<Member>;

  constructor(
    readonly members: readonly Member[],
    readonly limits: Limits,
  ) {
    this.byName = new Map(members.map((member) => [member.name, member]));
    this.isSmall = members.filter(hasFigures).length < 3;
    const racks = new Set(members.map(({ rack }) => rack)).size;
    this.hasRacks = racks > 1 && racks < members.length;
    const figures = new Map(members.flatMap(({ results }) => results.flatMap((one) => Object.entries(one.figures))));
    this.tests = [...figures].map(([name, { unit, isOfPair }]) => this.toTest({ name, unit, isOfPair }));
    const isFast = (member: Member) => this.tests.every((test) => scoreOf(member, test) >= test.limit);
    this.cleared = new Set(members.filter((one) => this.tests.length > 0 && hasSucceeded(one) && isFast(one)));
    for (const test of this.tests) if (test.isOfPair && this.hasRacks) this.compareRacks(test);
  }

  readonly isCleared = (member: Member): boolean => this.cleared.has(member);

  readonly rackOf = ({ rack = '' }: Member): string => (this.hasRacks ? rack : '');

  partnerOf({ partner = '' }: RoundResult): Member | undefined {
    return this.byName.get(partner);
  }

  isAcross(member: Member, result: RoundResult): boolean {
    return this.rackOf(member) !== this.rackOf(this.partnerOf(result) ?? member);
  }

  private toTest(test: Pick<Test, 'name' | 'unit' | 'isOfPair'>): Test {
    const withinRack = (member: Member) => ({
      ...member,
      results: member.results.filter((result) => !test.isOfPair || !this.isAcross(member, result)),
    });
    const ofPeers =
      upperQuartile(this.members.map((member) => scoreOf(withinRack(member), test))) ||
      upperQuartile(this.members.map((member) => scoreOf(member, test)));
    const reference = Math.max(ofPeers, (this.isSmall && own(this.limits.stored, test.name)) || 0);
    // A figure of 0 never passes, even if no node has a better one.
    const peerLimit = Math.max(SHARE * reference, Number.MIN_VALUE);
    const limit = Math.max(peerLimit, own(this.limits.floors, test.name) ?? 0);
    return { ...test, reference, peerLimit, limit, acrossLimit: limit };
  }

  /** Between nodes that are cleared, a slow result across racks is the uplink's. */
  private compareRacks(test: Test): void {
    const links = [...this.cleared].flatMap((member) =>
      resultsFor(member, test).flatMap((result) => {
        const partner = this.partnerOf(result);
        if (!partner || !this.isCleared(partner) || !this.isAcross(member, result)) return [];
        return { from: this.rackOf(member), to: this.rackOf(partner), value: valueIn(result, test) };
      }),
    );
    const byRack = groupBy(links, ({ from }) => from);
    const figures = new Map([...byRack].map(([rack, all]) => [rack, upperQuartile(all.map(({ value }) => value))]));
    const reference = upperQuartile([...figures.values()]);
    if (reference > 0) test.acrossLimit = Math.min(test.limit, SHARE * reference);
    const isLow = (value = 0) => value < SHARE * reference;
    for (const [rack, value] of figures) {
      const slow = byRack.get(rack)?.filter((link) => isLow(link.value) && !isLow(figures.get(link.to))) ?? [];
      if (isLow(value) && slow.length >= SLOW_RESULTS_OF_A_RACK) this.slowUplinks.set(rack, { test, value, reference });
    }
  }
}
