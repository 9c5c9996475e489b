// Slipway's own rule and planner on the simulated cluster. This file stands in for Temporal and for the nodes' own runs.
import { Workloads } from '../../../src/activities/cluster/workloads/workloads.js';
import { isIdle } from '../../../src/activities/maintenance/standing.js';
import { decideWatch } from '../../../src/activities/maintenance/watch-decide.js';
import { catalogue } from '../../../src/contracts/catalogue.js';
import { toMs } from '../../../src/contracts/duration.js';
import { resolveLimits } from '../../../src/contracts/maintenance.js';
import { resolveFinishBy } from '../../../src/contracts/outcome.js';
import { deadlineOf, forecastOf, noteTurn } from '../../../src/workflows/maintenance/forecast.js';
import { planMoves, planWait, timeUpAt } from '../../../src/workflows/maintenance/plan.js';
import { emptyTally } from '../../../src/workflows/maintenance/tally.js';
import { noteNews, toWatchState } from '../../../src/workflows/maintenance/watch-state.js';
import { GPUS, START } from './cluster.js';

const RUN = 'run';
const CLAIM = {
  'slipway.dev/claim': JSON.stringify({ version: 1, workflowId: RUN, run: RUN, temporal: '', reason: '', since: '' }),
};

function podsOf(job) {
  const at = new Date(job.startedAt).toISOString();
  return (job.pods ??= job.nodes.map(({ name: nodeName }, rank) => ({
    job,
    metadata: {
      namespace: 'ml',
      name: `${job.name}-${rank}`,
      creationTimestamp: at,
      ownerReferences: [{ apiVersion: 'batch/v1', kind: 'Job', name: job.name, controller: true }],
    },
    spec: {
      nodeName,
      restartPolicy: 'Never',
      containers: [{ resources: { limits: { 'nvidia.com/gpu': String(job.gpus) } } }],
    },
    status: { phase: 'Running', startTime: at },
  })));
}

const toNode = ({ name, isCordoned }) => ({
  metadata: { name, annotations: isCordoned ? CLAIM : {} },
  spec: { unschedulable: isCordoned },
  status: { allocatable: { 'nvidia.com/gpu': String(GPUS) } },
});

class Maintenance {
  ahead = [];
  /** What a test checks: the names of the jobs that were warned, and when the run first said that it was at risk. */
  warned = new Set();
  atRiskAt;

  constructor(cluster, given) {
    this.cluster = cluster;
    this.hosts = new Map(cluster.nodes.map((node) => [node.name, node]));
    const nodes = [...this.hosts.keys()];
    this.input = catalogue.maintainNodes.input.parse({
      cluster: { inCluster: true },
      nodes,
      action: { reboot: {} },
      ...given,
    });
    this.pacing = { timeoutMs: toMs(this.input.timeout) };
    const workloads = this.workloads({});
    const queue = nodes.map((name) => ({ name, isBusy: !isIdle(workloads, name) }));
    const finishAt = this.input.finishBy && resolveFinishBy(this.input.finishBy, START);
    this.tally = {
      ...emptyTally(queue, resolveLimits(this.input, nodes.length)),
      awaitsCanary: true,
      startedAt: START,
      finishAt,
    };
  }

  workloads(evicts) {
    const { running, now } = this.cluster;
    return new Workloads([...running].flatMap(podsOf), {}, { ...this.input, evicts }, now);
  }

  step() {
    const { tally, cluster } = this;
    for (const node of tally.active.filter(({ doneAt }) => doneAt <= cluster.now)) {
      this.end(node, 'done');
      tally.awaitsCanary = false;
      noteTurn(tally, cluster.now - Date.parse(node.startedAt));
    }
    for (let looks = 0; this.move() || this.watch(); looks++)
      if (looks > 1000) throw new Error('The watch never rests');
    if (forecastOf(tally, this.pacing, cluster.now).atRisk) this.atRiskAt ??= cluster.now;
    return tally.rows.length === this.hosts.size;
  }

  move() {
    const { turns, ahead } = planMoves(this.tally, this.tally, this.ahead);
    if (turns.length > 0) turns.forEach((node) => this.start(node));
    else ahead.forEach((node) => this.admit(node));
    return turns.length + ahead.length > 0;
  }

  watch() {
    const { tally, input, cluster } = this;
    const watched = tally.waiting.filter(({ wait }) => wait);
    const state = {
      ...input,
      series: RUN,
      ...toWatchState(tally, true, watched),
      deadline: deadlineOf(tally, this.pacing),
    };
    const snapshot = {
      nodes: cluster.nodes.map(toNode),
      workloads: this.workloads(tally.evicts),
      others: new Map(),
      run: RUN,
      now: cluster.now,
    };
    const { news, urgency, toWarn } = decideWatch(state, snapshot);
    if (!urgency) return false;
    for (const { job } of toWarn) this.warned.add(job.pods[0].job);
    noteNews(tally, news);
    this.ahead = news.ahead;
    for (const node of tally.queue) if (news.changed.includes(node.name)) node.isBusy = !node.isBusy;
    for (const standing of news.standings)
      this.update(
        watched.find(({ name }) => name === standing.name),
        standing,
      );
    for (const node of watched.filter(({ name }) => news.release.includes(name))) this.requeue(node);
    for (const node of tally.queue.filter(({ name }) => news.cordon.includes(name))) this.admit(node);
    return true;
  }

  update(node, standing) {
    const move = planWait(standing, this.input.jobs);
    Object.assign(node, {
      wait: move.wait,
      jobs: standing.jobs,
      isReady: move.do === 'awaitTurn',
      evicts: standing.evicts,
    });
    if (move.do === 'end') this.end(node, move.ending.outcome);
  }

  take({ name }, isCordoned) {
    for (const list of ['queue', 'waiting', 'active'])
      this.tally[list] = this.tally[list].filter((node) => node.name !== name);
    return Object.assign(this.hosts.get(name), { isCordoned });
  }

  admit({ name }) {
    this.take({ name }, true);
    const wait = { waitReason: 'Jobs', waitingFor: 'the first look' };
    this.tally.waiting.push({ name, wait, until: timeUpAt(this.tally, this.input.jobs, this.cluster.now) });
  }

  requeue({ name }) {
    this.take({ name }, false);
    this.tally.queue.unshift({ name, isBusy: true });
  }

  start({ name, evicts = {} }) {
    const { cluster, tally } = this;
    const host = this.take({ name }, true);
    const workloads = this.workloads(evicts);
    if (workloads.jobsOn(name).length > 0) {
      host.isCordoned = false;
      return tally.queue.push({ name, isBusy: true });
    }
    for (const job of [...host.jobs]) {
      if (!this.warned.has(job)) throw new Error(`${job.name} was evicted with no warning`);
      const isOpen = (node) => !node.isCordoned && !tally.rows.some((row) => row.name === node.name);
      if (job.nodes.some(isOpen)) throw new Error(`${job.name} could start again on an unfinished node of its own`);
      cluster.evict(job);
    }
    tally.active.push({ name, startedAt: new Date(cluster.now).toISOString(), doneAt: cluster.now + host.turnMs });
  }

  end({ name }, outcome) {
    this.take({ name }, false);
    this.tally.rows.push({ name, outcome });
  }
}

export function slipway(cluster, input) {
  const maintenance = new Maintenance(cluster, input);
  const figures = cluster.measure(() => maintenance.step());
  const undone = maintenance.tally.rows.filter(({ outcome }) => outcome !== 'done').length;
  return { ...figures, undone, atRiskAt: maintenance.atRiskAt };
}
