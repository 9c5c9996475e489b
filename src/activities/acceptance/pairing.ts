// Who tests with whom in the next round, and whether there is one. Pure.
import { digest } from '../../common/digest.js';
import { MOST_ROUNDS } from '../../contracts/acceptance.js';
import type { Member, Scores } from './scores.js';

/** In a smaller group, more figures make the reference much surer. */
const STOPS_EARLY_FROM = 6;

export type Team = [Member] | [Member, Member];

const partnersOf = ({ results }: Member) => results.flatMap(({ partner }) => partner ?? []);
const couldNotStart = ({ results }: Member) => results.at(-1)?.isVoid ?? false;

export function needsRound(scores: Scores, round: number): boolean {
  const { members, isCleared, isSmall, hasRacks, slowUplinks } = scores;
  if (round === 1) return true;
  if (round > MOST_ROUNDS || members.every(couldNotStart)) return false;
  const isSure = isSmall || (members.length >= STOPS_EARLY_FROM && (round > 2 || !hasRacks));
  return !isSure || !members.every(isCleared) || slowUplinks.size > 0;
}

export function planRound(scores: Scores, round: number, seed: string): Team[] {
  const { isCleared, rackOf } = scores;
  const order = scores.members
    .map((member) => ({ member, partners: partnersOf(member).length, lot: digest([seed, round, member.name]) }))
    .sort((a, b) => a.partners - b.partners || (a.lot < b.lot ? -1 : 1))
    .map(({ member }) => member);
  // A node whose pod does not start would cost another node its round.
  const free = new Set(order.filter((member) => !couldNotStart(member)));
  const teams: Team[] = order.filter(couldNotStart).map((member) => [member]);

  function pair(chooses: (one: Member) => boolean, fits: (one: Member, other: Member) => boolean): void {
    for (const one of free) {
      if (!chooses(one)) continue;
      const met = partnersOf(one);
      for (const other of free) {
        if (other === one || met.includes(other.name) || !fits(one, other)) continue;
        teams.push([one, other]);
        free.delete(one);
        free.delete(other);
        break;
      }
    }
  }

  const isSuspect = (member: Member) => !isCleared(member);
  const shareRack = (one: Member, other: Member) => rackOf(one) === rackOf(other);
  const any = () => true;
  if ([...free].some(isCleared)) {
    pair(isSuspect, (one, other) => isCleared(other) && shareRack(one, other));
    pair(isSuspect, (_, other) => isCleared(other));
  }
  pair(isSuspect, (one, other) => isSuspect(other) && shareRack(one, other));
  if (round > 1) {
    pair(any, (one, other) => !shareRack(one, other));
    pair(any, any);
  }
  return [...teams, ...[...free].map((member): Team => [member])];
}
