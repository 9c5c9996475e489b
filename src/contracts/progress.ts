import type { Acceptance } from './acceptance.js';
import type { Condition } from './conditions.js';
import type { FailureType } from './failures.js';
import type { Finding } from './findings.js';
import type { FleetProgress } from './fleet.js';
import type { NodesProgress } from './maintenance.js';
import type { Need } from './notices.js';
import type { Ancestor, EarlierRun, Pins } from './pins.js';
import type { Counts, Report } from './report.js';
import type { ServiceFacts } from './service.js';

export const TASK_QUEUE = 'slipway';
/** What a crash in the middle of a workflow task costs. */
export const WORKFLOW_TASK_TIMEOUT = '5s';
/** After this long without a heartbeat, Temporal takes a step's worker for dead. */
export const HEARTBEAT_TIMEOUT_MS = 5000;
/** The same for a step that waits quietly. */
export const QUIET_HEARTBEAT_TIMEOUT_MS = 80_000;
export const PROGRESS_QUERY = 'progress';
export const RETRY_SIGNAL = 'retry';
/** From an activity to its own run. Not for callers. */
export const STEP_NEWS_SIGNAL = 'slipwayStepNews';
/** The memo that holds the last progress of a closed run, so that reading it needs no worker. */
export const PROGRESS_MEMO = 'slipwayProgress';

export type RunState = 'running' | 'paused' | 'completed' | 'failed' | 'cancelled';
export type StepState = RunState | 'pending' | 'skipped';

export interface StepProgress {
  /** Stable. */
  id: string;
  /** The node or object, where a run takes the same step several times. */
  target?: string;
  title: string;
  state: StepState;
  startedAt?: string;
  endedAt?: string;
  /** What blocks the step now. */
  waitingFor?: string;
  /** The same as a stable code: a `WaitReason`, or the reason of an error that the step retries. */
  waitReason?: string;
  findings?: Finding[];
  /** How the step ended: what it found, why it was skipped, or why it failed. */
  outcome?: string;
  counts?: Counts;
  /** In a maintenance: a step of the node has failed, and waits for `retry`. */
  isPaused?: boolean;
  /** It is part of an action that has begun, so a cancel waits for it. */
  mustFinish?: boolean;
  /** In a maintenance: the workflow id of the node's own run, once the node's turn has come. */
  runId?: string;
}

export interface RunFailure {
  type: FailureType;
  reason: string;
  message: string;
  step?: string;
  findings?: Finding[];
}

/** The response to the `progress` query. */
export interface Progress extends Report {
  workflow: string;
  state: RunState;
  steps: StepProgress[];
  failure?: RunFailure;
  /** What needs a person, also while the run continues. */
  attention?: string[];
  /** Of a GPU stack. */
  conditions?: Condition[];
  /** The verdicts of a test of speed, also in a run that has failed. */
  acceptance?: Acceptance;
  /** Of a roll-out. */
  fleet?: FleetProgress;
  /** Of a node maintenance. */
  nodes?: NodesProgress;
  /** When a paused run stops waiting for `retry`. */
  pausedUntil?: string;
}

/** What an activity tells of itself: in heartbeats, in signals, and in the details of a failure or a cancel. */
export interface StepNews {
  waitingFor?: string;
  waitReason?: string;
  findings?: Finding[];
  conditions?: Condition[];
  /** Whether it may have left something temporary: the lock, a task pod or a cordon. */
  owesCleanUp?: boolean;
  /** The kubeconfig's context that it used. Later steps keep to it. */
  context?: string;
  pins?: Pins | undefined;
  service?: ServiceFacts | undefined;
  report: Report;
}

export interface Heartbeat extends StepNews {
  /** Whether the step now signals so rarely that its run's news may be far older than this. */
  isThrottled?: boolean;
  /** Whether no cancel stops it. */
  mustFinish?: boolean | undefined;
  /** Whether it waits quietly, with no write under way. */
  isIdle?: boolean;
  /** The step's saved state. */
  carried: object;
}

export interface FailureDetails extends StepNews {
  reason: string;
  step?: string;
  needs?: Need[] | undefined;
}

/** An activity's second argument, when one of Slipway's own workflows wants its news. */
export interface StepLink {
  token: string;
  /** The id of the topmost workflow above the run, which holds the cluster lock. */
  rootId?: string;
  /** The run's id before any reset. */
  firstRunId?: string;
  /** The format version whose defaults the run has. Version 2 and earlier do not say. */
  defaults?: number;
  /** Whether the run can continue a long wait as a quiet activity. */
  takesHandover?: boolean;
  /** After a handover: the saved state of the activity before, and how many handovers the step has had. */
  carried?: object;
  handovers?: number;
  /** For a step whose run knows what it waits for. Each signal is a row in the UI's timeline. */
  tellsOnlyErrors?: boolean;
  /** The activity that this link is for. */
  activity?: string;
  pins?: Pins;
  earlier?: EarlierRun | undefined;
  /** Whether the step must check that it is on the run's cluster. */
  checksCluster?: boolean;
  /** The Temporal Schedule that started the run. */
  scheduleId?: string | undefined;
  ancestors?: Ancestor[] | undefined;
  /** No cancel stops the step. A clean-up also outlasts an outage of the API. */
  kind?: 'finishing' | 'cleanUp' | undefined;
}

/** What an activity returns in place of its result, to go on under the other heartbeat timeout. */
export interface Handover {
  /** Its saved state. */
  handover: object;
}

/** What every activity returns beside its own findings. */
export interface StepResult
  extends Report, Pick<StepNews, 'context' | 'pins' | 'service' | 'owesCleanUp' | 'conditions'> {
  /** One line on what the step found. */
  summary: string;
  /** Set when the step chose to do nothing; `summary` says why. */
  skipped?: boolean;
  /** What is wrong although the step has succeeded. */
  attention?: string[] | undefined;
  /** What only a person can fix, by node. */
  needs?: Need[] | undefined;
  /** What the step could not check. */
  unchecked?: string[] | undefined;
}

/** Activities that are not public have a prefix, so that they clash with no one's. Their steps' ids do not. */
export function stepIdOf(activity: string): string {
  return activity.replace(/^slipway(.)/, (_, first: string) => first.toLowerCase());
}

/** On Slipway's own children. Two of a roll-out's may be one cluster under two names, so they must not share its lock. */
export const OWN_LOCK_MEMO = 'slipwayOwnLock';
/** On a child whose parent does not wait for it, and so cannot send notifications for it. */
export const OWN_NOTICES_MEMO = 'slipwayOwnNotices';

/** The name of the run's workflow. A codec that signs payloads then covers that name too. */
export const WORKFLOW_MEMO = 'slipwayWorkflow';

/** How much of a long id the ids of the run's children keep. */
export const CHILD_ID_PREFIX = 150;
