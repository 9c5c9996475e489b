import { groupBy } from '../../contracts/text.js';
import type { Event, KubeObject } from '../../kube/objects.js';
import { eventTime } from './cluster-time.js';

/** Finds an object's events, oldest first. By UID: the events of an earlier object of the same name are no evidence. */
export function indexEvents(events: readonly Event[]): (object: KubeObject) => Event[] {
  const byUid = groupBy(events, ({ involvedObject }) => involvedObject.uid ?? '');
  return ({ metadata }) => (byUid.get(metadata.uid ?? '') ?? []).toSorted((a, b) => eventTime(a) - eventTime(b));
}

/**
 * An event from before `since` may tell of a fault that has been fixed, so it is no reason to give up. Times have whole
 * seconds, so an event of that very second counts only if its object is new.
 */
export function isFresh(event: Event, { metadata }: KubeObject, since: number | undefined): boolean {
  if (since === undefined || Date.parse(metadata.creationTimestamp ?? '') >= since - 1000) return true;
  return eventTime(event) >= since + 1000;
}
