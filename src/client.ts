export { RunCancelledError, RunFailedError } from './client/errors.js';
export type { Run, RunStatus } from './client/run.js';
export { type ConnectOptions, type RunSummary, Slipway, type StartOptions } from './client/slipway.js';
export type { Input, Result, WorkflowName } from './contracts/catalogue.js';
export type { Cluster, SecretReference } from './contracts/cluster.js';
export { Failure, type FailureType } from './contracts/failures.js';
export type { Finding } from './contracts/findings.js';
export type { Progress, RunFailure, StepProgress } from './contracts/progress.js';
export type { Change, Report } from './contracts/report.js';
