import type { ContainerStatus, Pod } from '../../../../kube/objects.js';
import type { Attempt } from '../../../ops/activity.js';
import { containerToRead } from '../../../ops/pod-problem.js';
import { pluginContainer } from '../plugins.js';
import { VENDORS } from '../vendors/index.js';
import { DEVICE_FAULTS, REGISTRATIONS } from './signs.js';

const TAIL_LINES = 300;
/** The plugin logs each harmless Xid, which can push a fault out of the tail. A kubelet keeps 10 MiB of a log. */
const WHOLE_LOG = { tailLines: 50_000, limitBytes: 10 * 2 ** 20 };
const WORTH_KEEPING = [...DEVICE_FAULTS, ...REGISTRATIONS];
const MOST_KEPT = 200;
/** The most logs read in one diagnosis, and in each second of a wait. */
const MOST_LOG_READS = 25;
const FIRST_REREAD_MS = 200;
const LAST_REREAD_MS = 3000;

/** A log's tail; `null` where it cannot be read; `undefined` where it was not read. */
export type PluginLog = string | null | undefined;

export function pluginStatus(pod: Pod): ContainerStatus | undefined {
  const name = (pluginContainer(pod.spec) ?? pod.spec?.containers[0])?.name;
  return pod.status?.containerStatuses?.find((status) => status.name === name);
}

const sourceOf = (pod: Pod) => containerToRead(pod, pluginStatus(pod));
const isFull = (log: string) => log.split('\n').length >= TAIL_LINES;

function hasLog(pod: Pod): boolean {
  const { state, lastState } = sourceOf(pod) ?? {};
  return Boolean(state?.running ?? state?.terminated ?? lastState?.terminated);
}

/** The resources that the plugin says it has registered; nothing if that may have scrolled out of the tail. */
export function registeredResources(log: string): string[] | undefined {
  const names = VENDORS.flatMap(({ plugin: { registration } }) =>
    [...log.matchAll(new RegExp(registration.line, 'gi'))].map(([, name = '']) => registration.resourceOf(name)),
  );
  return names.length === 0 && isFull(log) ? undefined : names;
}

interface Entry {
  log: PluginLog;
  /** The lines worth keeping from before the tail. */
  earlier?: string | undefined;
  reads: number;
  dueAt: number;
}

/** Reads the logs of GPU pods, or of the init containers that hold them up, in the background and at a capped rate, so that a slow kubelet never delays a verdict. */
export class PluginLogs {
  private readonly entries = new Map<string, Entry>();
  private readonly reading = new Set<Promise<void>>();
  private budget = { second: 0, reads: 0 };

  constructor(private readonly attempt: Pick<Attempt, 'kube' | 'inBackground'>) {}

  get(pod: Pod): PluginLog {
    return this.entries.get(keyOf(pod))?.log;
  }

  /** Starts to read the logs that are due: first those never read, in the order given. */
  refresh(pods: readonly Pod[], onRead: () => void = () => {}): void {
    const now = Date.now();
    if (now - this.budget.second >= 1000) this.budget = { second: now, reads: 0 };
    const dueAt = (pod: Pod) => this.entries.get(keyOf(pod))?.dueAt ?? 0;
    const due = pods.filter((pod) => hasLog(pod) && dueAt(pod) <= now).sort((a, b) => dueAt(a) - dueAt(b));
    for (const pod of due.slice(0, Math.max(0, MOST_LOG_READS - Math.max(this.budget.reads, this.reading.size)))) {
      this.budget.reads++;
      const read: Promise<void> = this.read(pod)
        .then(onRead)
        .finally(() => this.reading.delete(read));
      this.attempt.inBackground(read);
      this.reading.add(read);
    }
  }

  async settled(): Promise<void> {
    await Promise.all(this.reading);
  }

  private async read(pod: Pod): Promise<void> {
    const entry: Entry = this.entries.get(keyOf(pod)) ?? { log: undefined, reads: 0, dueAt: 0 };
    this.entries.set(keyOf(pod), Object.assign(entry, { dueAt: Infinity }));
    const status = sourceOf(pod);
    const options = { container: status?.name, previous: Boolean(status?.state?.waiting), tailLines: TAIL_LINES };
    const tail = await this.attempt.kube.log(pod.metadata, options);
    if (tail && isFull(tail) && entry.earlier === undefined) {
      const lines = (await this.attempt.kube.log(pod.metadata, { ...options, ...WHOLE_LOG }))?.split('\n');
      entry.earlier = lines
        ?.filter((line) => WORTH_KEEPING.some((sign) => sign.test(line)))
        .slice(-MOST_KEPT)
        .join('\n');
    }
    // Once a log was readable, a failed read must not let a count stand on the pod's age alone.
    entry.log = tail === undefined ? (entry.log ?? null) : [entry.earlier ?? [], tail].flat().join('\n');
    entry.dueAt = Date.now() + Math.min(FIRST_REREAD_MS * 1.3 ** entry.reads++, LAST_REREAD_MS);
  }
}

/** Each run of a container has a log of its own. */
function keyOf(pod: Pod): string {
  const { name, restartCount } = sourceOf(pod) ?? {};
  return `${pod.metadata.uid}/${name}/${restartCount}`;
}
