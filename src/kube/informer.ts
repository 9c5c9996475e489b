import type { IncomingMessage } from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
import { parseJson } from '../common/json.js';
import { Failure, hasStatus } from '../contracts/failures.js';
import { fullName, type KubeObject, type Status } from './objects.js';
import { collectionPath } from './paths.js';
import { type KubeReader, type Query, slim } from './reader.js';
import { notKubernetes, responseFailure } from './responses.js';
import { bodyOf } from './transport.js';

/** Watches are short, so that one that a balancer dropped in silence is soon replaced. */
const WATCH_SECONDS = 15;
/** In a quiet wait. TCP's keep-alive probes still find a socket whose other end has gone. */
const QUIET_WATCH_SECONDS = 300;
const SILENCE_MARGIN_MS = 3000;
const RECONNECT_MS = 250;
const LONGEST_BACKOFF_MS = 2000;
/** etcd stores no object above 1.5 MiB. */
const LONGEST_EVENT = 8 * 1024 * 1024;
const ABSENT_KIND_RECHECK_MS = 10_000;

/** How often to ask for a kind that the server lacks. */
export const absentKindRecheckMs = ({ isQuiet }: { isQuiet: boolean }) =>
  isQuiet ? QUIET_WATCH_SECONDS * 1000 : ABSENT_KIND_RECHECK_MS;

/** A copy of some objects that list-and-watch keeps current, through restarts, expired versions and dead sockets. */
export class Informer<T extends KubeObject> {
  /** Why the copy may be out of date. */
  error: Error | undefined;
  /** Whether a list has come back since the start, or since the last error. */
  isSynced = false;
  private objects = new Map<string, T>();
  private version: string | undefined;
  private failuresInARow = 0;

  constructor(
    private readonly kube: KubeReader,
    private readonly query: Query<T>,
    private readonly onChange: () => void,
    private readonly pace = { isQuiet: false },
  ) {}

  get items(): T[] {
    return [...this.objects.values()];
  }

  /** Keeps the copy current until `signal` aborts. It never rejects. */
  async run(signal: AbortSignal): Promise<void> {
    while (!signal.aborted && !this.kube.signal.aborted) {
      const startedAt = Date.now();
      let pauseMs = RECONNECT_MS;
      try {
        if (this.version === undefined) await this.list(signal);
        if (this.version === undefined) pauseMs = absentKindRecheckMs(this.pace);
        else await this.watch(signal);
        this.failuresInARow = 0;
      } catch (error) {
        this.version = undefined;
        pauseMs = this.fail(error);
      }
      await sleep(Math.max(0, startedAt + pauseMs - Date.now()), undefined, { signal }).catch(() => {});
    }
  }

  /** Returns the pause before the next list. */
  private fail(error: unknown): number {
    this.isSynced = false;
    if (!hasStatus(error, 410)) this.error = error as Error;
    this.onChange();
    const backoffMs = Math.min(RECONNECT_MS * 2 ** Math.floor(this.failuresInARow++ / 2), LONGEST_BACKOFF_MS);
    if (!(error instanceof Failure)) return backoffMs;
    return Math.max(backoffMs, error.retryAfterMs ?? (error.retry === 'untilDeadline' ? 0 : 1000));
  }

  private async list(signal: AbortSignal): Promise<void> {
    const { items, version } = await this.kube.snapshot(this.query, signal);
    this.objects = new Map(items.map((item) => [fullName(item.metadata), item]));
    this.version = version;
    this.isSynced = true;
    // A refused watch stays the error until one opens, or a missing permission would pass for a flicker.
    if (!hasStatus(this.error, 403) || version === undefined) this.error = undefined;
    this.onChange();
  }

  private watch(signal: AbortSignal): Promise<void> {
    const { kind, namespace, labelSelector, fieldSelector } = this.query;
    const timeoutSeconds = this.pace.isQuiet ? QUIET_WATCH_SECONDS : WATCH_SECONDS;
    const watch = { watch: true, allowWatchBookmarks: true, timeoutSeconds };
    const request = {
      path: collectionPath(kind, namespace),
      query: { ...watch, labelSelector, fieldSelector, resourceVersion: this.version },
      action: `watch ${kind.plural}`,
      timeoutMs: timeoutSeconds * 1000 + SILENCE_MARGIN_MS,
      signal,
    };
    return this.kube.stream(request, (response) => this.follow(response));
  }

  private async follow(response: IncomingMessage): Promise<void> {
    if (!response.headers['content-type']?.includes('json')) {
      response.destroy();
      throw notKubernetes(this.kube.server);
    }
    if (this.error) {
      this.error = undefined;
      this.onChange();
    }
    let partial = '';
    for await (const chunk of bodyOf<string>(response.setEncoding('utf8'))) {
      const lines = (partial + chunk).split('\n');
      partial = lines.pop() ?? '';
      if (partial.length > LONGEST_EVENT) throw notKubernetes(this.kube.server);
      for (const line of lines) this.receive(line);
    }
  }

  private receive(line: string): void {
    const { server } = this.kube;
    const event = parseJson(line);
    if (!event?.object) throw notKubernetes(server);
    if (event.type === 'ERROR') {
      const response = {
        status: (event.object as Status).code ?? 500,
        headers: {},
        text: JSON.stringify(event.object),
      };
      throw responseFailure(response, `watch ${this.query.kind.plural}`, server);
    }
    const object = event.object as T;
    this.version = object.metadata.resourceVersion;
    if (event.type === 'BOOKMARK') return;

    const key = fullName(object.metadata);
    if (event.type !== 'DELETED' && (this.query.keep?.(object) ?? true)) this.objects.set(key, slim(object));
    else if (!this.objects.delete(key)) return;
    this.onChange();
  }
}
