// A GPU cluster in simulated time: a seeded day of jobs, and a queue that refills free GPUs.
import fc from 'fast-check';

export const [MINUTE, HOUR] = [60_000, 3_600_000];
export const GPUS = 8;
export const START = Date.UTC(2027, 0, 4);
/** A job is chosen by weight. The shapes are assumed, and come from no trace. */
const SHAPES = [
  { weight: 30, gpus: 1, nodes: 1, medianHours: 0.5 },
  { weight: 12, gpus: 2, nodes: 1, medianHours: 1 },
  { weight: 12, gpus: 4, nodes: 1, medianHours: 1 },
  { weight: 30, gpus: 8, nodes: 1, medianHours: 1.5 },
  { weight: 8, gpus: 8, nodes: 2, medianHours: 2 },
  { weight: 5, gpus: 8, nodes: 4, medianHours: 2 },
  { weight: 2, gpus: 8, nodes: 8, medianHours: 3 },
  { weight: 1, gpus: 8, nodes: 16, medianHours: 3 },
];
const LONGEST_HOURS = 12;
/** How many queued jobs the scheduler looks at. */
const BACKFILL = 20;

/** Numbers between 0 and 1. */
export function dice(seed, count) {
  const SIDES = 1_000_000;
  return fc
    .sample(fc.noBias(fc.integer({ min: 1, max: SIDES - 1 })), { seed, numRuns: count })
    .map((one) => one / SIDES);
}

/** Lengths are log-normal. */
function* jobsOf(seed) {
  const shapes = SHAPES.flatMap((shape) => Array(shape.weight).fill(shape));
  for (let batch = 0, id = 0; ; batch++)
    for (const numbers = dice(seed * 1000 + batch, 3000); numbers.length > 0;) {
      const [pick, a, b] = numbers.splice(-3);
      const { gpus, nodes, medianHours } = shapes[Math.floor(pick * shapes.length)];
      const normal = Math.sqrt(-2 * Math.log(a)) * Math.cos(2 * Math.PI * b);
      const minutes = Math.ceil(60 * Math.min(LONGEST_HOURS, medianHours * Math.exp(normal)));
      yield { name: `job-${id++}`, gpus, size: nodes, ms: minutes * MINUTE, interruptions: 0 };
    }
}

/** It moves a minute at a time. */
export class Cluster {
  now = START - 24 * HOUR;
  queue = [];
  running = new Set();
  interrupted = new Set();
  /** The GPU-hours of cordoned nodes that no job used, and those of the work that evictions lost. */
  idleGpuHours = 0;
  lostGpuHours = 0;

  constructor(seed, count) {
    this.source = jobsOf(seed);
    const turns = dice(seed, count);
    this.nodes = turns.map((share, index) => ({
      name: `node-${String(index).padStart(3, '0')}`,
      jobs: new Set(),
      free: GPUS,
      isCordoned: false,
      turnMs: Math.round(10 + 10 * share) * MINUTE,
    }));
    // A day of work first, so that jobs of all ages run.
    while (this.now < START) this.tick();
  }

  /** The queue refills free GPUs before a maintenance sees them. */
  tick() {
    for (const { isCordoned, free } of this.nodes) if (isCordoned) this.idleGpuHours += (free * MINUTE) / HOUR;
    this.now += MINUTE;
    for (const job of this.running) if (job.startedAt + job.ms <= this.now) this.stop(job);
    while (this.place());
  }

  /** The job starts again from its beginning, ahead of the queue. */
  evict(job) {
    this.lostGpuHours += (job.gpus * job.size * (this.now - job.startedAt)) / HOUR;
    job.interruptions++;
    this.interrupted.add(job);
    this.stop(job);
    this.queue.unshift(job);
  }

  stop(job) {
    this.running.delete(job);
    for (const node of job.nodes) {
      node.jobs.delete(job);
      node.free += job.gpus;
    }
  }

  /** The fullest node that fits takes a job. The first job of the queue keeps the empty nodes for itself. */
  place() {
    while (this.queue.length < BACKFILL) this.queue.push(this.source.next().value);
    const open = this.nodes.filter(({ isCordoned, free }) => !isCordoned && free > 0).sort((a, b) => a.free - b.free);
    const fitting = (job, index) => open.filter(({ free }) => free >= job.gpus && (index === 0 || free < GPUS));
    const index = this.queue.findIndex((job, at) => fitting(job, at).length >= job.size);
    if (index < 0) return false;
    const [job] = this.queue.splice(index, 1);
    Object.assign(job, { nodes: fitting(job, index).slice(0, job.size), startedAt: this.now, pods: undefined });
    for (const node of job.nodes) {
      node.jobs.add(job);
      node.free -= job.gpus;
    }
    this.running.add(job);
    return true;
  }

  /** Calls `step` each minute until it returns true. */
  measure(step) {
    while (!step()) {
      if (this.now - START > 30 * 24 * HOUR) throw new Error('The maintenance does not end');
      this.tick();
    }
    const counts = [...this.interrupted].map(({ interruptions }) => interruptions);
    return {
      hours: (this.now - START) / HOUR,
      idleGpuHours: this.idleGpuHours,
      lostGpuHours: this.lostGpuHours,
      interruptedJobs: counts.length,
      mostInterruptions: Math.max(0, ...counts),
    };
  }
}
