import { z } from 'zod';
import { evictedJobs, maintenanceOptions } from '../../contracts/maintenance.js';
import { objectName } from '../../contracts/names.js';
import { inputOf } from '../ops/activity.js';

const { jobs, drain, expect } = maintenanceOptions;
const names = z.array(objectName);

const deadline = z.strictObject({
  at: z.number(),
  /** How long a node's turn is planned to take. */
  turnMs: z.number(),
  isMeasured: z.boolean(),
  /** The turns of nodes that go alone. */
  criticalTurns: z.number(),
  week: z.strictObject({ since: z.number(), spans: z.array(z.tuple([z.number(), z.number()])) }).optional(),
});

export type Deadline = z.infer<typeof deadline>;

/** The parent's state, as its watch needs it. Times are on Temporal's clock. */
export const watchInput = inputOf({
  series: z.string(),
  jobs,
  drain,
  expect,
  isRepair: z.boolean(),
  /** The nodes of the queue, as they were last seen. */
  idle: names,
  busy: names,
  /** With `maxWaiting: 0`: the busy ones whose jobs have had their time, and when the others' have. */
  overdue: names,
  queueUntil: z.number().optional(),
  waiting: z.array(
    z.strictObject({
      name: objectName,
      /** Without it, the node is ready, paused or in a step, and its standing is not asked for. */
      wait: z.strictObject({ waitReason: z.string(), waitingFor: z.string() }).optional(),
      isReady: z.boolean().optional(),
      isPaused: z.boolean().optional(),
      until: z.number(),
      keepsPods: z.boolean().optional(),
      jobs: z.array(z.string()).optional(),
      owner: z.string().optional(),
      hasHadTurn: z.boolean().optional(),
    }),
  ),
  active: names,
  maxUnavailable: z.number(),
  maxWaiting: z.number(),
  mostWaiting: z.number(),
  /** False during a pause, and outside the window. */
  mayStart: z.boolean(),
  isWindowClosed: z.boolean(),
  /** Whether to return when a busy node of the queue becomes idle. */
  wantsIdle: z.boolean(),
  /** The turns that neither a running node nor an idle one takes. */
  freeTurns: z.number(),
  deadline: deadline.optional(),
  evicts: evictedJobs,
  /** The keys of the jobs that have had their warning. */
  warned: z.array(z.string()),
  /** What the last watch said. */
  last: z
    .strictObject({ wantsTurn: z.boolean(), isLate: z.boolean(), freeAt: z.number(), hasText: z.boolean() })
    .optional(),
});

export type WatchInput = z.infer<typeof watchInput>;
