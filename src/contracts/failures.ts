import type { Need } from './notices.js';

export const FAILURE_TYPES = [
  'InvalidInput',
  'Unreachable',
  'AccessDenied',
  'NotFound',
  'Conflict',
  'Unsafe',
  'Unsupported',
  'Unhealthy',
  'TimedOut',
] as const;

export type FailureType = (typeof FAILURE_TYPES)[number];

/** How long an error is retried: not at all, for the few seconds that a start-up explains, or until the deadline. */
export type RetryPolicy = 'never' | 'briefly' | 'untilDeadline';

export interface FailureOptions {
  retry?: RetryPolicy;
  /** The HTTP status, when the API server refused. */
  status?: number;
  retryAfterMs?: number;
  /** What people are told in place of the failure itself. */
  needs?: Need[];
}

/** Something that went wrong, in words that are safe to store in a history. `reason` is a stable, finer code. */
export class Failure extends Error {
  readonly retry: RetryPolicy;
  readonly status: number | undefined;
  readonly retryAfterMs: number | undefined;
  readonly needs: Need[] | undefined;

  constructor(
    readonly type: FailureType,
    readonly reason: string,
    message: string,
    options: FailureOptions = {},
  ) {
    super(message);
    this.retry = options.retry ?? 'never';
    this.status = options.status;
    this.retryAfterMs = options.retryAfterMs;
    this.needs = options.needs;
  }
}

export function isFailureType(type: unknown): type is FailureType {
  return FAILURE_TYPES.some((known) => known === type);
}

export function hasStatus(error: unknown, ...statuses: number[]): boolean {
  return error instanceof Failure && error.status !== undefined && statuses.includes(error.status);
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/** The `code` of a Node system error. */
export function codeOf(error: unknown): string | undefined {
  return error instanceof Error && 'code' in error && typeof error.code === 'string' ? error.code : undefined;
}

/** By name, since each copy of Temporal's SDK has classes of its own. */
export const isRunNotFound = (error: unknown) => error instanceof Error && error.name === 'WorkflowNotFoundError';
export const isAlreadyStarted = (error: unknown) =>
  error instanceof Error && error.name === 'WorkflowExecutionAlreadyStartedError';

/** The message of the log entry that holds a bug's stack. */
export const BUG_LOG_MESSAGE = 'A bug in Slipway ended a step';

/** The reason with which a step that no cancel stops says that it took its action back before that began. */
export const WITHDRAWN = 'Withdrawn';
