import { z } from 'zod';
import type { Lease } from '../../kube/objects.js';
import { AnnotationRecord } from './records.js';

/** A place outlasts its worker's crash, and a run that has stopped waiting holds the others up no longer than this. */
const PLACE_MS = 60_000;
const RENEW_AFTER_MS = 20_000;
/** So that the Lease stays small. A later run gets a place when one is free. */
const MOST_PLACES = 100;

const place = z.object({ workflowId: z.string(), temporal: z.string(), until: z.number() });
export const queueRecord = new AnnotationRecord('slipway.dev/lock-queue', { waiting: z.array(place) });

export type Waiter = Pick<z.infer<typeof place>, 'workflowId' | 'temporal'>;

/** The runs that wait for the cluster lock, in their order of arrival, as one of them sees it. Times are the cluster's. */
export class LockQueue {
  private readonly places: z.infer<typeof place>[];
  private readonly position: number;

  constructor(
    lease: Lease | undefined,
    private readonly own: Waiter,
    private readonly now: number,
  ) {
    const isOwn = ({ workflowId, temporal }: Waiter) => workflowId === own.workflowId && temporal === own.temporal;
    const { waiting = [] } = (lease && queueRecord.tryRead(lease)) ?? {};
    this.places = waiting.filter((one) => one.until > now || isOwn(one));
    this.position = this.places.findIndex(isOwn);
  }

  get hasPlace(): boolean {
    return this.position >= 0;
  }

  get ahead(): Waiter[] {
    return this.hasPlace ? this.places.slice(0, this.position) : this.places;
  }

  /** The annotations that take or renew a place for at most `remainingMs`. Nothing if no write is due. */
  join(remainingMs: number): Record<string, string> | undefined {
    const renewed = { ...this.own, until: this.now + Math.min(PLACE_MS, remainingMs + 5000) };
    const current = this.places[this.position];
    if (!current) return this.places.length < MOST_PLACES ? toAnnotations([...this.places, renewed]) : undefined;
    const isDue = current.until - this.now < PLACE_MS - RENEW_AFTER_MS && renewed.until - current.until > 2000;
    return isDue ? toAnnotations(this.places.with(this.position, renewed)) : undefined;
  }

  /** The annotations without this run's place and those of `others`. Empty when nobody else waits. */
  leave(others: readonly Waiter[] = []): Record<string, string> {
    return toAnnotations(this.places.filter((one, index) => index !== this.position && !others.includes(one)));
  }
}

function toAnnotations(waiting: z.infer<typeof place>[]): Record<string, string> {
  return waiting.length > 0 ? queueRecord.toAnnotations({ waiting }) : {};
}

/** The Lease with another queue. */
export function withQueue(lease: Lease, queue: Record<string, string>): Lease {
  const { [queueRecord.key]: old, ...annotations } = lease.metadata.annotations ?? {};
  return { ...lease, metadata: { ...lease.metadata, annotations: { ...annotations, ...queue } } };
}
