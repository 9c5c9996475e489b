import type { ClientOptions, WorkflowOptions } from '@temporalio/client';
import { type TemporalSettings, temporalSettings } from '../connection.js';
import { type Input, isWorkflowName, type Result, unknownWorkflow, type WorkflowName } from '../contracts/catalogue.js';
import { Failure } from '../contracts/failures.js';
import { NODE_WORKFLOW } from '../contracts/maintenance.js';
import { findIdByPrefix } from './id-prefix.js';
import { prepare, type Prepared } from './identity.js';
import { type ListOptions, listRuns, type RunSummary } from './list.js';
import { attachToNode } from './node-run.js';
import { Run } from './run.js';
import { putSchedule, rebindSchedule, type Scheduled, type ScheduleOptions } from './schedule.js';
import { Schedules } from './schedules.js';
import { registerSearchAttributes } from './setup.js';
import { findRun, isOfCluster, startOrJoin } from './starting.js';
import { Temporal } from './temporal.js';
import { hasWorker } from './workers.js';

export interface ConnectOptions
  extends
    Partial<Pick<TemporalSettings, 'connection' | 'namespace' | 'taskQueue' | 'uiUrl'>>,
    Pick<ClientOptions, 'dataConverter' | 'interceptors'> {
  /** Short for `connection.address`. */
  address?: string;
}

export interface StartOptions {
  /** By default it comes from the workflow, the cluster, the chosen nodes and `dryRun`. */
  id?: string | undefined;
  taskQueue?: string | undefined;
  /** The workers' public keys. With them, `cluster.kubeconfig` is read here and sent sealed. */
  sealTo?: readonly string[] | undefined;
  /** With Worker Versioning: pins the run to a version, or lets it follow the current one. */
  versioningOverride?: WorkflowOptions['versioningOverride'];
}

/** Starts, follows, cancels and retries Slipway's workflows. */
export class Slipway {
  readonly schedules: Schedules;

  private constructor(private readonly temporal: Temporal) {
    this.schedules = new Schedules(temporal);
  }

  /** Connects as TEMPORAL_ADDRESS and its siblings say, with `options` on top. Fails within seconds if it cannot. */
  static async connect({
    address = process.env.TEMPORAL_ADDRESS,
    dataConverter,
    interceptors,
    ...options
  }: ConnectOptions = {}): Promise<Slipway> {
    const settings = temporalSettings({ ...process.env, TEMPORAL_ADDRESS: options.connection?.address ?? address });
    const temporal = new Temporal({ ...settings, ...options }, { dataConverter, interceptors });
    try {
      await temporal.call((client) => client.workflowService.getSystemInfo({}));
    } catch (error) {
      await temporal.close();
      throw error;
    }
    return new Slipway(temporal);
  }

  /** Starts a run, or joins the one in flight under the same id. That one must have the same input. */
  async start<Name extends WorkflowName>(
    workflow: Name,
    input: Input<Name>,
    options: StartOptions = {},
  ): Promise<Run<Result<Name>>> {
    if (!isWorkflowName(workflow)) throw unknownWorkflow(String(workflow));
    return this.startPrepared(await prepare(workflow, input, options.sealTo), options);
  }

  /** @internal */
  get temporalClient() {
    return this.temporal.client;
  }

  /** @internal */
  async startPrepared<R>(prepared: Prepared, options: StartOptions): Promise<Run<R>> {
    const { id = await this.idOfPrepared(prepared), taskQueue = this.temporal.settings.taskQueue } = options;
    const { runId, joined } = await startOrJoin(this.temporal, {
      ...prepared,
      id,
      taskQueue,
      versioningOverride: options.versioningOverride,
    });
    return new Run(this.temporal, id, runId, joined);
  }

  /** Creates or updates the Temporal Schedule that runs `maintainCluster` on a cluster. */
  schedule(input: Input<'maintainCluster'>, options: ScheduleOptions = {}): Promise<Scheduled> {
    return putSchedule(this.temporal, input, options);
  }

  /** Binds a schedule to the cluster that its kubeconfig now leads to. Without a response, its next pass does that. */
  rebind(scheduleId: string): Promise<{ clusterUid: string | undefined }> {
    return rebindSchedule(this.temporal, scheduleId);
  }

  /** The id that `start` uses by default. */
  async idOf<Name extends WorkflowName>(workflow: Name, input: Input<Name>): Promise<string> {
    return this.idOfPrepared(await prepare(workflow, input));
  }

  /** The latest run of this id, open or closed. `ID/NODE` also finds a node of a maintenance before its turn. */
  async attach<Name extends WorkflowName = WorkflowName>(id: string): Promise<Run<Result<Name>>> {
    const ofNode = await attachToNode<Result<Name>>(this.temporal, id);
    if (ofNode) return ofNode;
    const { runId, type } = await this.temporal.call((client) => client.workflow.getHandle(id).describe());
    if (!isWorkflowName(type) && type !== NODE_WORKFLOW)
      throw new Failure('NotFound', 'RunNotFound', `${id} is not a Slipway run`);
    return new Run(this.temporal, id, runId, true);
  }

  /** @internal Like `attach`, but it also takes the start of an id. */
  async attachByPrefix(prefix: string): Promise<Run> {
    try {
      return await this.attach(prefix);
    } catch (error) {
      const isUnknown = error instanceof Failure && error.reason === 'RunNotFound';
      const id = isUnknown && (await findIdByPrefix(this.temporal, prefix));
      if (!id) throw error;
      return this.attach(id);
    }
  }

  /** The newest runs first. Temporal's list lags a moment behind the runs themselves. */
  async list(options: ListOptions = {}): Promise<RunSummary[]> {
    return listRuns(this.temporal, options);
  }

  /** Registers Slipway's search attributes in the namespace. Returns those that were missing. */
  setup(): Promise<string[]> {
    return registerSearchAttributes(this.temporal);
  }

  /** @internal Whether a worker has polled the queue lately. */
  hasWorker(taskQueue = this.temporal.settings.taskQueue): Promise<boolean> {
    return hasWorker(this.temporal, taskQueue);
  }

  close(): Promise<void> {
    return this.temporal.close();
  }

  /** @internal */
  async idOfPrepared({ defaultId, storedIds, clusterName }: Prepared): Promise<string> {
    const others = [...new Set(storedIds)].filter((id) => id !== defaultId);
    const runs = await Promise.all(others.map((id) => findRun(this.temporal, id)));
    return (
      runs.find((run) => run?.status.name === 'RUNNING' && isOfCluster(run.memo, clusterName))?.workflowId ?? defaultId
    );
  }
}
