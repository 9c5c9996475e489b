// What people are told, and how it reaches them.

export type NoticeEvent = 'failed' | 'paused' | 'waiting-for-person' | 'needs-attention';

/** Something that only a person can fix. Two needs with the same node and cause are the same need. */
export interface Need {
  node?: string | undefined;
  /** A stable code. */
  cause: string;
  /** With the evidence and the next command. */
  message: string;
  /** When it began, or another mark of this occurrence that the cluster shows. Every run that finds the need then posts the same notice. */
  since?: string | undefined;
}

/** So that a step's result and a schedule's memory stay small. */
export const MOST_NEEDS = 500;

export interface Notice {
  /** The workflow id of its delivery. Temporal refuses a second notice with this id. */
  id: string;
  event: NoticeEvent;
  cluster: string | undefined;
  node?: string | undefined;
  reason: string | undefined;
  message: string;
  dryRun: boolean;
}

/** The input of the workflow that posts a notice. */
export interface Delivery extends Notice {
  workflow: string;
  workflowId: string;
  runId: string;
}

/** What a run's next history, or its child, must know of its notices. */
export interface NoticeMemory {
  /** The keys of the needs that have been posted, and of what holds the run up. */
  known: string[];
  told?: string[];
  unsent?: Notice[];
  needs?: Need[];
}

export const NOTICE_WORKFLOW = 'slipwayNotify';
export const NOTICE_ID_PREFIX = 'slipway-notice-';

export const isNoticeId = (workflowId: string) => workflowId.startsWith(NOTICE_ID_PREFIX);
