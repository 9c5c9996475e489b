import { z } from 'zod';
import { inParallel } from '../../../common/async.js';
import { dcgmResult } from '../../../contracts/gpu.js';
import { few, plural } from '../../../contracts/text.js';
import {
  type Event,
  fullName,
  fullNameOf,
  isFinished,
  type KubeObject,
  nameOf,
  type Node,
  type Pod,
  type PodSpec,
  ResourceClaimTemplates,
} from '../../../kube/objects.js';
import { findHolders } from '../../cluster/gpus/holders.js';
import { advertisedResources, gpusOf } from '../../cluster/gpus/inventory.js';
import { claimTemplateFor, type TestTarget } from '../../cluster/gpus/test-target.js';
import type { Attempt } from '../../ops/activity.js';
import { indexEvents } from '../../ops/events.js';
import { nodeMark, NodeTurns, planWindow, type Stage } from '../../ops/node-by-node.js';
import { describeProblem, explainPod, whyUnschedulable } from '../../ops/pod-problem.js';
import { isKeptForLog, type TaskPods, unlessExists } from '../../ops/task-pods.js';
import { Held } from '../../runtime/held.js';
import { defineState } from '../../runtime/saved-state.js';
import type { Verdict } from '../../runtime/wait.js';
import { DCGM, judgeDcgm } from './dcgm.js';
import { containerToJudge, failed, mostGpusOf, type TestOutcome, testOutcomeOf, withGpus } from './verify-pod.js';

/** The kubelet rejects a pod while its plugin restarts, and a new pod then passes. */
const MOST_PODS_PER_NODE = 3;
/** A node's time ends this long before the step's, so that it is reported by name. */
const VERDICT_MARGIN_MS = 500;
const MOST_DETAILS = 100;
const MOST_DCGM_REPORTS = 5;
const DCGM_LOG_BYTES = 2 ** 20;
const REMOVAL_MS = 15_000;

const isNoTestPod = (pod: Pod) => !nameOf(pod).startsWith('slipway-verify-');

const test = z.object({
  outcome: z.enum(['passed', 'busy', 'failed']).optional(),
  detail: z.string().optional(),
  blamesGpu: z.boolean().optional(),
  dcgm: z.array(dcgmResult).optional(),
  /** Other pods held some of its GPUs when the test began. */
  isPartial: z.boolean().optional(),
  /** The number of the node's current pod. */
  pods: z.number(),
});

/** By node mark. */
export const TESTS_STATE = defineState('tests', z.record(z.string(), test));
export type Tests = z.infer<typeof TESTS_STATE.schema>;

export interface PlannedTest {
  target: TestTarget;
  /** With one container, and no GPU yet. */
  spec: PodSpec;
  takesAllGpus: boolean;
  /** It runs a user's command, whose output stays in the cluster. */
  keepsLog?: boolean;
}

/** Runs the test pods, a few nodes at a time. Outcomes outlive the attempt, so no node is tested twice. */
export class Verification {
  readonly tests: Tests;
  private readonly turns: NodeTurns;
  /** Pods that were created and that the watch has yet to show. */
  private readonly unseen = new Set<string>();
  /** Pods whose claim template exists. */
  private readonly templated = new Set<string>();
  private removing = new Held();
  /** The nodes whose GPUs were in use at the start. Without this, each node would cost a list of pods. */
  private inUse: Set<string | undefined> | undefined;

  constructor(
    private readonly attempt: Attempt,
    private readonly tasks: TaskPods,
    private readonly plans: Map<Node, PlannedTest>,
    private readonly maxParallel: number,
  ) {
    this.tests = attempt.state.get(TESTS_STATE, {});
    this.turns = new NodeTurns(attempt, 'the GPU test', 'report');
  }

  settle(node: Node, { outcome, detail, blamesGpu, dcgm }: TestOutcome): void {
    const earlier = Object.values(this.tests).filter((other) => other.outcome === outcome).length;
    this.tests[nodeMark(node)] = {
      outcome,
      blamesGpu,
      isPartial: this.tests[nodeMark(node)]?.isPartial,
      detail: earlier < MOST_DETAILS ? detail : undefined,
      dcgm: earlier < MOST_DCGM_REPORTS ? dcgm : undefined,
      pods: 0,
    };
  }

  /** Takes each test in the window one stage further. `claims` are the pods' claims and their templates. */
  async advance(pods: Pod[], events: Event[], claims: KubeObject[]): Promise<Verdict<undefined>> {
    const podsByName = new Map(pods.map((pod) => [nameOf(pod), pod]));
    const eventsOf = indexEvents(events);
    const waits: string[] = [];
    const window = this.openWindow();
    if (!this.inUse && this.plans.size > this.maxParallel) {
      const { pods: holders } = await findHolders(this.attempt, { keep: isNoTestPod });
      this.inUse = new Set(holders.map(({ spec }) => spec?.nodeName));
    }
    await inParallel(window, async (node) => {
      const pod = podsByName.get(this.podName(node));
      const waitingFor = await (pod ? this.follow(node, pod, eventsOf(pod)) : this.start(node));
      if (waitingFor) waits.push(`${nameOf(node)} (${waitingFor})`);
    });

    const needed = new Set(this.openWindow().map((node) => this.podName(node)));
    const kept = new Set(pods.filter(isKeptForLog).map(nameOf));
    const leaving = pods.filter((pod) => !kept.has(nameOf(pod)));
    const spent = leaving.filter((pod) => !needed.has(nameOf(pod)) && !pod.metadata.deletionTimestamp);
    if (spent.length > 0) await this.attempt.checkpoint();
    await this.tasks.remove(spent);
    if (needed.size === 0)
      return leaving.length > 0
        ? this.awaitRemoval(leaving, 'test pod')
        : this.awaitRemoval(
            claims.filter((one) => !kept.has(nameOf(one))),
            'claim',
          );
    return {
      waitReason: 'GpuTest',
      waitingFor: `the GPU test on ${few(waits)}`,
      recheckMs: waits.length < window.length ? 0 : 250,
    };
  }

  private openWindow(): Node[] {
    const stageOf = (node: Node): Stage => {
      if (this.tests[nodeMark(node)]?.outcome) return 'done';
      return this.turns.has(node) ? 'active' : 'waiting';
    };
    const { active, starting } = planWindow([...this.plans.keys()], stageOf, this.maxParallel);
    const window = [...active, ...starting];
    for (const node of window) this.tests[nodeMark(node)] ??= { pods: 1 };
    this.turns.update(window);
    return window;
  }

  /** A node that has died cannot end its pod, and that must not cost the other nodes their verdicts. */
  private awaitRemoval(left: KubeObject[], noun: string): Verdict<undefined> {
    if (left.length === 0) return { done: undefined };
    this.removing = this.removing.observe(['pods']);
    const recheckMs = Math.min(
      this.removing.remainingMs('pods', REMOVAL_MS),
      this.attempt.deadline.remainingMs - VERDICT_MARGIN_MS,
    );
    if (recheckMs > 0)
      return { waitReason: 'Deletion', waitingFor: `${plural(left.length, noun)} to be deleted`, recheckMs };
    this.attempt.report.warn(`Deleted, but still terminating: ${few(left.map(fullNameOf))}`);
    return { done: undefined };
  }

  private planOf(node: Node): PlannedTest {
    return this.plans.get(node) as PlannedTest;
  }

  private async provideTemplate(pod: Pod, deviceClass: string): Promise<void> {
    if (this.templated.has(nameOf(pod))) return;
    const template = claimTemplateFor(pod, deviceClass);
    await unlessExists(
      this.attempt.writer.bookkeep('task pod', (client) => client.create(ResourceClaimTemplates, template)),
    );
    this.templated.add(nameOf(pod));
  }

  private podName(node: Node): string {
    return this.tasks.nameFor('verify', nameOf(node), this.tests[nodeMark(node)]?.pods);
  }

  private async start(node: Node): Promise<string | void> {
    const name = this.podName(node);
    const { spec, target, takesAllGpus, keepsLog } = this.planOf(node);
    if (!this.unseen.has(name)) {
      const test = this.tests[nodeMark(node)];
      // With no free GPU it asks for one, and the scheduler's refusal then shows who holds them.
      // That also shows a job that has landed since the start. Only DCGM must know before.
      const isIdle = this.inUse?.has(nameOf(node)) === false && !spec.initContainers && test?.pods === 1;
      const usage = takesAllGpus ? await this.usageOf(node, isIdle) : undefined;
      // DCGM can fail a GPU that is only in use, and its load would slow the job.
      if (spec.initContainers && usage?.holders.length)
        return this.settle(node, { outcome: 'busy', detail: `DCGM does not run beside ${few(usage.holders)}` });
      if (test && usage?.holders.length) test.isPartial = true;
      const free = usage?.free.slice(0, mostGpusOf(target)) ?? [];
      await this.tasks.start(name, withGpus(spec, target, free.length > 0 ? free : [target.resource ?? ''], name), {
        keepsLog,
      });
    }
    this.unseen.add(name);
    return 'its pod is being created';
  }

  /** Returns what the node's test waits for, or nothing once it has an outcome or needs a new pod. */
  private async follow(node: Node, pod: Pod, events: Event[]): Promise<string | void> {
    this.unseen.delete(nameOf(pod));
    const { pods = 1 } = this.tests[nodeMark(node)] ?? {};
    const startAgain = () => void (this.tests[nodeMark(node)] = { pods: pods + 1 });
    if (isFinished(pod)) {
      if (pod.status?.message?.includes('no healthy devices') && pods < MOST_PODS_PER_NODE) return startAgain();
      return this.settle(node, await this.judge(pod, this.planOf(node)));
    }

    const { deviceClass } = this.planOf(node).target;
    if (deviceClass) await this.provideTemplate(pod, deviceClass);
    const problem = explainPod(pod, events);
    const detail = describeProblem(problem);
    const lacksGpu = /Insufficient \w+\.com\/|cannot allocate all claims/.test(whyUnschedulable(pod) ?? '');
    const usage = lacksGpu ? await this.usageOf(node) : undefined;
    if (usage?.free.length === 0 && usage.holders.length > 0)
      return this.settle(node, { outcome: 'busy', detail: `all GPUs are in use, by ${few(usage.holders)}` });
    // A job has taken some of the GPUs that were free.
    const asksTooMuch = usage && usage.free.length > 0 && usage.free.length < (pod.spec?.containers.length ?? 1);
    if (asksTooMuch && pods < MOST_PODS_PER_NODE) return startAgain();
    if (problem?.isFinal) return this.settle(node, failed(detail));
    return this.turns.remainingMs(node) > VERDICT_MARGIN_MS
      ? detail
      : this.settle(node, failed(`timed out: ${detail}`));
  }

  private async judge(pod: Pod, { keepsLog }: PlannedTest): Promise<TestOutcome> {
    const { kube } = this.attempt;
    const ending = pod.status?.initContainerStatuses?.find(({ name }) => name === DCGM)?.state?.terminated;
    const log = ending && (await kube.log(pod.metadata, { container: DCGM, limitBytes: DCGM_LOG_BYTES }));
    const { results: dcgm, failure, blamesGpu, skipped = [] } = ending ? judgeDcgm(log, ending.exitCode) : {};
    if (failure) return { ...failed(failure), blamesGpu, dcgm };
    if (skipped.length > 0) this.attempt.gaps.unchecked(`DCGM skipped these tests: ${few(skipped, 8)}`);
    const container = containerToJudge(pod)?.name;
    return {
      ...testOutcomeOf(pod, await kube.log(pod.metadata, { container, tailLines: 20 }), { quotes: !keepsLog }),
      dcgm,
    };
  }

  /**
   * The scheduler says the same of a busy node and of a broken one. Only the pods' requests tell them apart. `free` has
   * the resource of each free GPU, since mixed MIG serves several.
   */
  private async usageOf(node: Node, isIdle = false): Promise<{ free: string[]; holders: string[] }> {
    const { target, takesAllGpus } = this.planOf(node);
    const { vendor, resource, deviceClass, count } = target;
    const query = { fieldSelector: `spec.nodeName=${nameOf(node)}`, keep: isNoTestPod };
    const names = takesAllGpus && !deviceClass ? advertisedResources(node).filter(vendor.isResource) : [resource ?? ''];
    const free: string[] = [];
    const holders = new Set<string>();
    for (const name of names) {
      const isOfName = (other: string) => other === name;
      const { pods, gpus } = isIdle
        ? { pods: [], gpus: 0 }
        : await findHolders(this.attempt, query, [vendor], isOfName);
      const length = (deviceClass ? count : gpusOf(node, isOfName)) - gpus;
      free.push(...Array.from({ length }, () => name));
      for (const { metadata } of pods) holders.add(fullName(metadata));
    }
    return { free, holders: [...holders] };
  }
}
