import { randomUUID } from 'node:crypto';
import { hasStatus } from '../../contracts/failures.js';
import { RBAC_ADVICE } from '../../contracts/permissions.js';
import { type Change, formatObject } from '../../contracts/report.js';
import { clip } from '../../contracts/text.js';
import { DaemonSets, type Event, Events, FIELD_MANAGER, Nodes } from '../../kube/objects.js';
import type { KubeWriter, Write } from '../../kube/writer.js';
import type { TemporalAttempt } from '../runtime/temporal-attempt.js';

const TIMEOUT_MS = 3000;

/** An Event from Slipway. */
export function toEvent(name: string, about: Event['involvedObject'], said: Partial<Event>, at: number): Event {
  const time = new Date(at).toISOString();
  return {
    // The Events of an object that has no namespace go where the kubelet puts them.
    metadata: { name, namespace: about.namespace ?? 'default' },
    involvedObject: about,
    source: { component: FIELD_MANAGER },
    firstTimestamp: time,
    lastTimestamp: time,
    count: 1,
    ...said,
  };
}

/** Leaves an Event for each change to a Node or a DaemonSet, for "kubectl describe". An Event never fails a step. */
export class ChangeEvents {
  private readonly uids = new Map<string, string | undefined>();
  private readonly sending = new Set<Promise<unknown>>();
  private isRefused = false;

  constructor(private readonly attempt: Pick<TemporalAttempt, 'context' | 'run' | 'kube' | 'report'>) {}

  /** kubectl finds a DaemonSet's Events by its UID, which only the server's response has. */
  noteWrite(write: Write): void {
    if (write.kind === DaemonSets.kind) this.uids.set(formatObject(write), write.uid);
  }

  /** Sends it in the background, so that the next change does not wait. */
  record(client: KubeWriter, change: Change): void {
    const { kind, namespace, name, action, detail, diff } = change;
    const { apiVersion } = [Nodes, DaemonSets].find((one) => one.kind === kind) ?? {};
    if (!apiVersion || this.isRefused) return;
    const { context, run, kube, report } = this.attempt;
    // A kubelet also gives a Node's name as its UID.
    const uid = kind === Nodes.kind ? name : this.uids.get(formatObject(change));
    const what = clip([detail ?? action, ...(kind === Nodes.kind ? (diff ?? []) : [])].join('; '), 500);
    const event = toEvent(
      `${FIELD_MANAGER}.${randomUUID()}`,
      { apiVersion, kind, namespace, name, uid },
      {
        type: 'Normal',
        reason: `Slipway${action.charAt(0).toUpperCase()}${action.slice(1)}`,
        action: context.info.activityType,
        message: `${context.info.workflowType} (workflow id ${run.workflowId}): ${what}`,
      },
      kube.now(),
    );
    const sent: Promise<unknown> = client
      .create(Events, event, { timeoutMs: TIMEOUT_MS })
      .catch((error: unknown) => {
        this.isRefused ||= hasStatus(error, 403);
        if (this.isRefused) report.warn(`Cannot record the changes as Events. ${RBAC_ADVICE}`);
      })
      .finally(() => this.sending.delete(sent));
    this.sending.add(sent);
  }

  async flush(): Promise<void> {
    await Promise.all(this.sending);
  }
}
