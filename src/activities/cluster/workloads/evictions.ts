import type { DrainSettings } from '../../../contracts/drain.js';
import { hasStatus } from '../../../contracts/failures.js';
import type { Change } from '../../../contracts/report.js';
import { clip } from '../../../contracts/text.js';
import { type Budget, Budgets, fullName, type Node, Nodes, type Pod, Pods, uidOf } from '../../../kube/objects.js';
import type { ApiFailure } from '../../../kube/responses.js';
import type { Attempt } from '../../ops/activity.js';
import { subjectOf } from '../../runtime/change-log.js';
import { isHeldBy } from '../nodes/state.js';
import { describeRefusal, type EvictionState, type Refusal, versionsOf } from './drain-decide.js';
import { budgetsOf } from './drain-plan.js';

const PARALLEL_EVICTIONS = 32;

function evictionOf(pod: Pod, { disableEviction }: DrainSettings): Change {
  const detail = `${disableEviction ? 'deleted' : 'evicted'} from ${pod.spec?.nodeName}`;
  return { action: 'deleted', ...subjectOf(Pods, pod), detail };
}

function toRefusal(error: ApiFailure, budgets: Budget[], at: number): Refusal {
  const hasCause = (reason: string) => error.causes.some((cause) => cause.reason === reason);
  const mayPass = error.retry === 'untilDeadline' || hasCause('NamespaceTerminating');
  return {
    said: hasCause('DisruptionBudget') ? undefined : clip(error.said || error.message, 200),
    isFinal: !mayPass || error.said.includes('more than one PodDisruptionBudget'),
    at,
    budgetVersions: versionsOf(budgets),
  };
}

/** Evicts pods, and keeps what the server said of each. */
export class Evictions implements EvictionState {
  readonly accepted = new Set<string>();
  readonly refused = new Map<string, Refusal>();

  constructor(
    private readonly attempt: Attempt,
    private readonly settings: DrainSettings,
    /** The mark of the run that must hold a pod's node. */
    private readonly holder = attempt.run.mark,
  ) {}

  /** A refusal holds up no other pod. */
  evict(pods: readonly Pod[], budgets: readonly Budget[]): Promise<void> {
    const { settings } = this;
    const options = { gracePeriodSeconds: settings.gracePeriodSeconds };
    const isStillHeld = this.claimCheck();
    return this.attempt.writer.sendEach(pods, {
      concurrency: PARALLEL_EVICTIONS,
      changeOf: (pod) => evictionOf(pod, settings),
      send: async (client, pod) => {
        if (!(await isStillHeld(pod.spec?.nodeName ?? ''))) return undefined;
        const wasThere = await (settings.disableEviction
          ? client.delete(Pods, pod, options)
          : client.evict(pod, options));
        this.accepted.add(uidOf(pod));
        this.refused.delete(uidOf(pod));
        return wasThere ? evictionOf(pod, settings) : undefined;
      },
      onRefusal: (pod, error) => {
        if (error.reason === 'Forbidden' || hasStatus(error, 401, 404)) throw error;
        this.refused.set(uidOf(pod), toRefusal(error, budgetsOf(pod, budgets), this.attempt.kube.now()));
      },
    });
  }

  /** A watch can lag and a batch can take long, so the node is read before each eviction. Those that go together share a read. */
  private claimCheck(): (name: string) => Promise<boolean> {
    const { kube, dryRun } = this.attempt;
    const reading = new Map<string, Promise<Node | undefined>>();
    return async (name) => {
      if (dryRun) return true;
      const read = reading.get(name) ?? kube.find(Nodes, { name }).finally(() => reading.delete(name));
      reading.set(name, read);
      const node = await read;
      return node !== undefined && isHeldBy(node, this.holder);
    };
  }

  /** A dry run tries each pod once, and reports one that is refused as unchecked. */
  async rehearse(pods: readonly Pod[]): Promise<void> {
    const { kube, writer, report } = this.attempt;
    const budgets = await kube.list({ kind: Budgets });
    const present = pods.filter(({ metadata }) => !metadata.deletionTimestamp);
    await this.evict(present, budgets);
    for (const pod of present) {
      const refusal = this.refused.get(uidOf(pod));
      if (!refusal) continue;
      writer.reportPlanned({ ...evictionOf(pod, this.settings), unchecked: true });
      report.warn(`${fullName(pod.metadata)} cannot be evicted now: ${describeRefusal(pod, refusal, budgets)}`);
    }
  }
}
