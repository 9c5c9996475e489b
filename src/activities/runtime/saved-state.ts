import { z } from 'zod';
import { Failure } from '../../contracts/failures.js';
import { pinsSchema } from '../../contracts/pins.js';
import { isRecord } from '../../contracts/text.js';
import { savedChangeLog } from './change-log.js';

/** Raise it only for a change that an older worker would misread, and then migrate in `SavedState.open`. */
const VERSION = 1;

const carried = z.object({
  /** The first release wrote none. */
  version: z.literal(VERSION).optional(),
  startedAt: z.number(),
  deadline: z.number(),
  /** How many progress signals the step has sent. */
  signals: z.number(),
  /** The last of them: when it was sent, and digests of what it said. */
  told: z.object({ at: z.number(), words: z.string(), counts: z.string() }).optional(),
  ledger: savedChangeLog.optional(),
  /** The error that is being retried. */
  trouble: z.object({ reason: z.string(), since: z.number() }).optional(),
  owesCleanUp: z.boolean().optional(),
  /** The kubeconfig's context. */
  context: z.string().optional(),
  pins: pinsSchema.optional(),
  /** After a handover: the id of the step's first activity. */
  firstActivityId: z.string().optional(),
  memory: z.record(z.string(), z.unknown()),
});

/** What an attempt hands to the next in its heartbeats. These names are stored, so they never change. */
export type Carried = z.infer<typeof carried>;

/** One value that an activity saves. Its key and its form are stored, so a later release must still read them. */
export interface StateSlot<T extends object> {
  key: string;
  schema: z.ZodType<T>;
}

export function defineState<T extends object>(key: string, schema: z.ZodType<T>): StateSlot<T> {
  return { key, schema };
}

/** A worker that cannot read the state leaves it, and the step, to one that can. */
function unreadable(what: string): Failure {
  const message = `This Temporal worker cannot read the step's saved ${what}. A newer release of Slipway may have saved it. Upgrade this Temporal worker`;
  return new Failure('Unsupported', 'UnknownState', message, { retry: 'untilDeadline' });
}

/** The state that outlives an attempt. */
export class SavedState {
  private readonly checked = new Set<string>();

  private constructor(
    readonly carried: Carried,
    /** Whether the first release saved it. */
    readonly isUnversioned: boolean,
  ) {}

  /** Opens the last attempt's heartbeat, or begins a step that started at `startedAt`. */
  static open(heartbeat: unknown, startedAt: number, timeoutMs: number): SavedState {
    const stored = isRecord(heartbeat) ? heartbeat.carried : undefined;
    const fresh = { version: VERSION, startedAt, deadline: startedAt + timeoutMs, signals: 0, memory: {} };
    const { data } = carried.safeParse(stored ?? fresh);
    if (!data) throw unreadable('state');
    return new SavedState({ ...data, version: VERSION }, data.version === undefined);
  }

  /** The saved value, or else `initial`. Change it in place, and call `checkpoint` before an action that relies on it. */
  get<T extends object>({ key, schema }: StateSlot<T>, initial: NoInfer<T>): T {
    const value = (this.carried.memory[key] ??= initial);
    if (!this.checked.has(key) && !schema.safeParse(value).success) throw unreadable(`value "${key}"`);
    this.checked.add(key);
    return value as T;
  }

  set<T extends object>({ key }: StateSlot<T>, value: NoInfer<T>): void {
    this.carried.memory[key] = value;
  }

  forget({ key }: Pick<StateSlot<object>, 'key'>): void {
    delete this.carried.memory[key];
  }
}
