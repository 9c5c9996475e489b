import { setTimeout as sleep } from 'node:timers/promises';
import type { Logger } from '@temporalio/common';
import { inParallel } from '../../common/async.js';
import { hasStatus } from '../../contracts/failures.js';
import { type Change, formatObject } from '../../contracts/report.js';
import { type Kind, type KubeObject, type Pod, Pods } from '../../kube/objects.js';
import { ApiFailure } from '../../kube/responses.js';
import type { Session } from '../../kube/session.js';
import { type DeleteOptions, KubeWriter, type MergePatch, type Write } from '../../kube/writer.js';
import { type ChangeLog, type Subject, subjectOf } from '../runtime/change-log.js';
import type { Confirmation } from '../runtime/confirmation.js';
import type { ChangeEvents } from './change-events.js';

const MOST_CONFLICTS = 10;
/** The changes of one batch are in a heartbeat together. */
const BATCH_SIZE = 1000;
/** Above this many changes at once, an Event for each would double the API server's work. */
const MOST_EVENTS = 50;

/** On every task pod: the step that made it. */
export const TASK_LABEL = 'slipway.dev/step';

/** Why Slipway makes a write that is no change of its own in the result. The worker's log still has each. */
export type Purpose = 'lock' | 'task pod' | 'record' | 'event' | 'preparation' | 'rollback';

export interface WriterSetup {
  dryRun: boolean;
  session: Session;
  /** A session that neither a cancel nor the deadline stops. */
  uninterruptibleSession: () => Session;
  changeLog: ChangeLog;
  confirmation: Confirmation;
  log: Logger;
  events: Pick<ChangeEvents, 'noteWrite' | 'record'>;
  /** Throws if the write must not be sent. */
  beforeWrite?: (mustFinish: boolean) => Promise<void>;
}

export interface Batch<T> {
  /** What writing an item is meant to change. */
  changeOf: (item: T) => Change;
  /** Returns the change that it made, or nothing if it made none after all. */
  send: (client: KubeWriter, item: T) => Promise<Change | undefined>;
  /** Takes a refusal that must not stop the other items. */
  onRefusal?: (item: T, error: ApiFailure) => void;
  concurrency?: number;
}

export interface PerformOptions {
  /** The action is short and must not be left half done, so neither a cancel nor the deadline stops its client. */
  mustFinish?: boolean;
  /** What a dry run reports as the change's detail, and what it checks in place of the action. */
  inDryRun?: { detail?: string; check?: () => Promise<unknown> };
}

const isRefusal = (error: unknown) => error instanceof ApiFailure && (error.status ?? 500) < 500;

/**
 * The one way to write. A client that writes is handed out only for a change that is first noted in Temporal, or for
 * a named purpose. In a dry run that client sends the server's dry run, or is not handed out at all.
 */
export class Writer {
  /** Asks the server what it would do with a write, and never makes one. */
  readonly preview: KubeWriter;
  private readonly client: KubeWriter;

  constructor(private readonly setup: WriterSetup) {
    this.preview = new KubeWriter(setup.session, { dryRun: true });
    this.client = setup.dryRun ? this.preview : this.connect();
  }

  /** Makes a change through the API. */
  async send<T>(change: Change, write: (client: KubeWriter) => Promise<T>): Promise<T> {
    await this.intend([change]);
    const result = await this.unlessRefused([change], () => write(this.client));
    this.confirm(change);
    return result;
  }

  /** Makes a change to each item, a few at a time, after one note in Temporal for a whole batch. */
  async sendEach<T>(items: readonly T[], { changeOf, send, onRefusal, concurrency }: Batch<T>): Promise<void> {
    const sendOne = async (item: T) => {
      const intent = changeOf(item);
      try {
        const made = await this.unlessRefused([intent], () => send(this.client, item));
        if (made) this.confirm(made, items.length <= MOST_EVENTS);
        else this.setup.changeLog.withdraw(intent);
      } catch (error) {
        if (!onRefusal || !(error instanceof ApiFailure)) throw error;
        onRefusal(item, error);
      }
    };
    for (let start = 0; start < items.length; start += BATCH_SIZE) {
      const batch = items.slice(start, start + BATCH_SIZE);
      await this.intend(batch.map(changeOf));
      await inParallel(batch, sendOne, concurrency);
    }
  }

  /** Makes a change that the server has no dry run for: a program, a host task, or several writes that belong together. */
  async perform<T>(
    given: Change | Change[],
    action: (client: KubeWriter) => Promise<T>,
    { mustFinish, inDryRun }: PerformOptions = {},
  ): Promise<T | undefined> {
    const { dryRun, changeLog } = this.setup;
    const changes = [given].flat();
    if (dryRun) {
      await inDryRun?.check?.();
      for (const change of changes) this.confirm({ ...change, detail: inDryRun?.detail ?? change.detail });
      return undefined;
    }
    const onWrite = (write: Write) => {
      this.log(write.verb, write, changes.map(formatObject).join(', '));
      // That object has changed, even if the rest of the action fails.
      for (const change of changes) if (formatObject(change) === formatObject(write)) changeLog.confirm(change);
    };
    const client = this.connect(onWrite, mustFinish);
    await this.intend(changes);
    const result = await this.unlessRefused(changes, () => action(client));
    for (const change of changes) this.confirm(change);
    return result;
  }

  /** Makes writes that only serve the step's changes, such as to the lock. A dry run needs none of them. */
  async bookkeep<T>(purpose: Purpose, write: (client: KubeWriter) => Promise<T>): Promise<T | undefined> {
    return this.setup.dryRun ? undefined : write(this.clientFor(purpose));
  }

  /** A merge patch of someone else's object, guarded by the version that it was planned on. */
  patch<T extends KubeObject>(kind: Kind<T>, live: T, patch: MergePatch, detail: string): Promise<T> {
    const change: Change = { action: 'configured', ...subjectOf(kind, live), detail };
    return this.send(change, (client) => client.patch(kind, live.metadata, patch));
  }

  delete<T extends KubeObject>(
    kind: Kind<T>,
    objects: readonly T[],
    { detail, ...options }: { detail?: string } & DeleteOptions = {},
  ): Promise<void> {
    const changeOf = (object: T): Change => ({ action: 'deleted', ...subjectOf(kind, object), detail });
    return this.sendEach(objects, {
      changeOf,
      send: async (client, object) => ((await client.delete(kind, object, options)) ? changeOf(object) : undefined),
    });
  }

  /** Repeats a read, plan and guarded write for which another writer was quicker. */
  async retryConflicts<T>(work: (isRetry: boolean) => Promise<T>): Promise<T> {
    for (let tries = 1; ; tries++) {
      try {
        return await work(tries > 1);
      } catch (error) {
        if (!hasStatus(error, 409) || tries >= MOST_CONFLICTS) throw error;
        await sleep(Math.random() * 10 * tries, undefined, { signal: this.setup.session.signal });
      }
    }
  }

  /** Reports a change that a dry run would make, where the server cannot be asked. */
  reportPlanned(change: Change): void {
    if (!this.setup.dryRun) throw new Error('Only a dry run reports a change without making it');
    this.confirm(change);
  }

  /** Reports as skipped an object whose write had no effect. */
  retract(subject: Subject, why: string): void {
    this.setup.changeLog.forget(subject);
    this.setup.changeLog.skipped(subject, why);
  }

  /** A dry run must read from hosts too, so such a pod is the one thing that it really creates. */
  async createReadOnlyPod(pod: Pod): Promise<void> {
    const containers = [...(pod.spec?.initContainers ?? []), ...(pod.spec?.containers ?? [])];
    const isReadOnly = containers.every(({ volumeMounts = [] }) => volumeMounts.every(({ readOnly }) => readOnly));
    if (!isReadOnly || !pod.metadata.labels?.[TASK_LABEL]) throw new Error('The pod is not a read-only task pod');
    await this.clientFor('task pod').create(Pods, pod);
  }

  /** It deletes in a dry run too, which must not leave its read-only pods. */
  async deleteTaskPod(pod: Pod, options?: DeleteOptions): Promise<void> {
    if (!pod.metadata.labels?.[TASK_LABEL]) throw new Error('The pod is not a task pod');
    await this.clientFor('task pod').delete(Pods, pod, options);
  }

  private clientFor(purpose: Purpose): KubeWriter {
    return this.connect((write) => this.log(write.verb, write, purpose));
  }

  /** Every client that really writes comes from here, so only an attempt that Temporal confirms can write. */
  private connect(onWrite?: (write: Write) => void, mustFinish = false): KubeWriter {
    const { session, uninterruptibleSession, confirmation, events, beforeWrite } = this.setup;
    const beforeSend = async () => {
      await beforeWrite?.(mustFinish);
      await confirmation.require({ evenIfCancelled: mustFinish });
    };
    return new KubeWriter(mustFinish ? uninterruptibleSession() : session, {
      beforeSend,
      onWrite(write) {
        events.noteWrite(write);
        onWrite?.(write);
      },
    });
  }

  /** Notes changes before they are sent, so that a crash cannot make the report forget them. */
  private async intend(changes: readonly Change[]): Promise<void> {
    if (this.setup.dryRun || changes.length === 0) return;
    await this.setup.beforeWrite?.(false);
    for (const change of changes) this.setup.changeLog.intend(change);
    await this.setup.confirmation.checkpoint();
  }

  /** After any other error the write may have taken effect, so its intent stays. */
  private async unlessRefused<T>(changes: readonly Change[], write: () => Promise<T>): Promise<T> {
    try {
      return await write();
    } catch (error) {
      if (isRefusal(error)) for (const change of changes) this.setup.changeLog.withdraw(change);
      throw error;
    }
  }

  private confirm(change: Change, leavesEvent = true): void {
    this.setup.changeLog.confirm(change);
    if (this.setup.dryRun) return;
    this.log(change.action, change, change.detail);
    if (leavesEvent) this.setup.events.record(this.client, change);
  }

  /** Temporal's logger adds the workflow id and the activity. */
  private log(action: string, subject: Subject, detail: string | undefined): void {
    this.setup.log.info('Changed the cluster', { action, object: formatObject(subject), detail });
  }
}
