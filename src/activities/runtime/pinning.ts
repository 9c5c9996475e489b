import type { Context } from '@temporalio/activity';
import { updateSchedulePins } from '../../common/schedules.js';
import type { Cluster } from '../../contracts/cluster.js';
import { Failure } from '../../contracts/failures.js';
import { clusterPins, type EarlierRun, mergePins, type Pins, PINS_SIGNAL, pinsIn } from '../../contracts/pins.js';
import type { StepLink } from '../../contracts/progress.js';
import { canonical } from '../../contracts/text.js';
import type { ConnectOptions } from '../../kube/access.js';
import { type KubeObject, Namespaces } from '../../kube/objects.js';
import { objectPath } from '../../kube/paths.js';
import { isAbsent, notKubernetes } from '../../kube/responses.js';
import { type Admission, Session } from '../../kube/session.js';
import { askTemporal, describeRun } from './ask-temporal.js';
import type { Carried } from './saved-state.js';

/** A roll-out's child has one run for each try, and the last few are enough. */
const MOST_SEARCHED = 20;

interface PinningSetup {
  context: Context;
  link: StepLink | undefined;
  cluster: Cluster;
  saved: Pick<Carried, 'pins' | 'context'>;
  warn: (warning: string) => void;
}

/** Keeps an attempt to its run's pins, and tells the run of new ones. */
export class Pinning {
  /** Change it in place. */
  readonly pins: Pins;
  private told: { pins: string; sending?: Promise<unknown> };

  constructor(private readonly setup: PinningSetup) {
    const { link, saved } = setup;
    this.pins = saved.pins = mergePins(saved.pins ?? {}, link?.pins);
    this.told = { pins: canonical(link?.pins ?? {}) };
  }

  get connectOptions(): ConnectOptions {
    const { link, saved, cluster, context } = this.setup;
    const { pins } = this;
    // An installer may rewrite its kubeconfig until the API responds. After that, the UID tells the cluster.
    const mayChangeContext = () =>
      (cluster.context === undefined || Boolean(pins.isContextImplied)) &&
      (pins.clusterUid !== undefined || context.info.activityType === 'waitForApi');
    return { pin: saved, mayChangeContext, admit: link?.checksCluster ? this.admit : undefined };
  }

  /** After a reset or a restart, a run no longer knows what it had settled. */
  async recall(): Promise<void> {
    const { link, saved, cluster } = this.setup;
    if (!link?.earlier) return;
    const found = await this.findEarlier(link.earlier);
    Object.assign(this.pins, mergePins(this.pins, link.earlier.onlyCluster ? clusterPins(found) : found));
    if (!cluster.sealed) saved.context ??= found.context;
  }

  /** Before a write, so that no terminate or reset can make the run forget what the write relied on. */
  async announce(): Promise<void> {
    const { context, link } = this.setup;
    const before = this.told;
    const pins = canonical(this.pins);
    if (link?.pins && pins !== before.pins) {
      const { workflowId = '', runId } = context.info.workflowExecution ?? {};
      const signal = () => context.client.workflow.getHandle(workflowId, runId).signal(PINS_SIGNAL, this.pins);
      this.told = { pins, sending: askTemporal(this.setup, signal) };
      this.told.sending?.catch(() => (this.told = { pins: before.pins }));
    }
    await this.told.sending;
  }

  private readonly admit: Admission = async (session, timeoutMs) => {
    const { pins } = this;
    const uid = await readClusterUid(session, timeoutMs);
    if (pins.clusterUid === undefined) {
      const { cluster, saved } = this.setup;
      const found = { clusterUid: uid, server: cluster.sealed ? undefined : session.server, context: saved.context };
      await this.bindSchedule(found);
      Object.assign(pins, mergePins(pins, found));
    }
    if (uid !== pins.clusterUid) throw this.wrongCluster(uid, session.server);
  };

  private wrongCluster(uid: string, server: string): Failure {
    const { pins } = this;
    const { scheduleId } = this.setup.link ?? {};
    const own = `${pins.clusterUid}${pins.server ? ` (first reached at ${pins.server})` : ''}`;
    const advice = scheduleId
      ? `If the cluster was rebuilt, run "slipway rebind ${scheduleId}"`
      : 'For another cluster, start a new run';
    const message = `This ${scheduleId ? 'schedule' : 'run'} belongs to the cluster ${own}, but its kubeconfig now leads to the cluster ${uid} at ${server}. Slipway changed nothing there. Restore the kubeconfig. ${advice}`;
    return new Failure('Conflict', 'WrongCluster', message);
  }

  /** A schedule that has no cluster yet takes that of its first pass. */
  private async bindSchedule(found: Pins): Promise<void> {
    const { context, link, warn } = this.setup;
    const id = link?.scheduleId;
    if (!id) return;
    await askTemporal(this.setup, () => updateSchedulePins(context.client, id, (pins) => mergePins(pins, found))).catch(
      () => warn(`Could not bind the schedule ${id} to this cluster. The next pass tries again`),
    );
  }

  private async findEarlier({ workflowId, runId, isLatest, onlyCluster }: EarlierRun): Promise<Pins> {
    if (runId ?? isLatest) return pinsIn((await describeRun(this.setup, workflowId, runId))?.memo);
    return askTemporal(this.setup, async () => {
      const query = `WorkflowId = ${JSON.stringify(workflowId)}`;
      const { lineage, cronId } = this.pins;
      let searched = 0;
      for await (const { memo } of this.setup.context.client.workflow.list({ query, pageSize: MOST_SEARCHED })) {
        const pins = pinsIn(memo);
        if (pins.clusterUid && !onlyCluster && pins.lineage === lineage) return pins;
        if (pins.clusterUid && cronId && pins.cronId === cronId) return clusterPins(pins);
        if (++searched === MOST_SEARCHED) break;
      }
      return {};
    });
  }
}

/** A cluster has no id of its own. This UID lasts for as long as its data do. */
async function readClusterUid(session: Session, timeoutMs: number): Promise<string> {
  const path = objectPath(Namespaces, { name: 'kube-system' });
  try {
    const { metadata } = await session.json<Partial<KubeObject>>({
      path,
      action: 'get Namespace kube-system',
      timeoutMs,
    });
    if (metadata?.uid) return metadata.uid;
    throw notKubernetes(session.server);
  } catch (error) {
    if (!isAbsent(error)) throw error;
    const message = `The API server ${session.server} has not created the namespace kube-system yet`;
    throw new Failure('Unreachable', 'NotReady', message, { retry: 'untilDeadline' });
  }
}
