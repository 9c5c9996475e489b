// Replays faults in simulated minutes. Slipway's way asks the real functions for the diagnosis, the plan, both brakes,
// the order, the gate, the log and the needs. Only the steps between them are played here.
import { findStop, isOpen, prune } from '../../../src/activities/cluster/gpus/health/fault-log.js';
import { describeFault, judgeHealth } from '../../../src/activities/cluster/gpus/health/faults.js';
import { whyNotInService } from '../../../src/activities/cluster/nodes/gate.js';
import { NO_SIGNS } from '../../../src/activities/cluster/nodes/signs.js';
import { currentRepairRecord, stateOf, toAnnotations } from '../../../src/activities/cluster/nodes/state.js';
import { withSearch } from '../../../src/activities/repair/log.js';
import { describePlan, describeStorm, planRepair, toNeeds } from '../../../src/activities/repair/plan.js';
import { planMoves } from '../../../src/workflows/maintenance/plan.js';

const GPUS = 8;
/** A reboot with its GPU test, and the test alone. */
const REBOOT_MINUTES = 15;
const TEST_MINUTES = 2;
const SCHEDULE_MINUTES = 5;
const FAULT_FOR_MINUTES = 2;
export const HALF_A_DAY = 720;

/** Every fourth fault leaves a job that still runs for an hour. */
const jobEndOf = ({ at }, index) => (index % 4 === 3 ? at + 60 : at);

/** A fault on a node that is out of service in this replay waits until the node is back. */
function inTurn(faults, endOf) {
  const backAt = new Map();
  let minutes = 0;
  for (const [index, fault] of faults.entries()) {
    const at = Math.max(fault.at, backAt.get(fault.node) ?? 0);
    const end = endOf({ ...fault, at, jobEnd: jobEndOf({ at }, index) });
    backAt.set(fault.node, end);
    minutes += end - at;
  }
  return { lostGpuHours: (minutes * GPUS) / 60 };
}

/** It knows which faults a reboot cures. */
export const oracle = (faults) =>
  inTurn(faults, ({ at, jobEnd, isCurable, outage }) =>
    isCurable ? jobEnd + REBOOT_MINUTES : Math.max(jobEnd, at + outage) + TEST_MINUTES,
  );

/** The person reboots all faulty nodes at once, and calls a technician as soon as a reboot has not helped. */
export const person = (faults) =>
  inTurn(faults, ({ at, jobEnd, action, isCurable, outage }) => {
    const seenAt = Math.ceil(at / HALF_A_DAY) * HALF_A_DAY;
    const triedAt = action === 'reboot' ? Math.max(seenAt, jobEnd) + REBOOT_MINUTES : seenAt;
    return isCurable ? triedAt : Math.max(jobEnd, triedAt + outage) + TEST_MINUTES;
  });

/** A node, whose monitor reports a fault as NVSentinel does. */
class Machine {
  node;
  fault;
  /** The faults that come when this one is over. */
  later = [];

  constructor(name) {
    this.name = name;
    this.node = { metadata: { name, uid: name, annotations: {} }, spec: {}, status: { nodeInfo: {} } };
    this.setFaulty(false);
  }

  setFaulty(isFaulty) {
    const advice = this.fault?.action === 'reboot' ? 'RESTART_BM' : 'CONTACT_SUPPORT';
    const report = {
      type: 'GpuMemWatch',
      status: 'True',
      message: `${this.fault?.what} Recommended Action=${advice};`,
    };
    this.isFaulty = isFaulty;
    this.node.status.conditions = [{ type: 'Ready', status: 'True' }, ...(isFaulty ? [report] : [])];
  }

  write(change, isCordoned = true) {
    const annotations = Object.entries({ ...this.node.metadata.annotations, ...toAnnotations(change) });
    this.node.metadata.annotations = Object.fromEntries(annotations.filter(([, value]) => value !== null));
    this.node.spec.unschedulable = isCordoned;
  }

  get health() {
    const { node } = this;
    return { node, diagnosis: judgeHealth({ node }), shares: GPUS, wantedShares: GPUS, wantedGpus: GPUS };
  }

  passesGate(grounds) {
    const { diagnosis } = this.health;
    const facts = { usable: GPUS, promised: GPUS, fault: diagnosis && describeFault(diagnosis) };
    return !whyNotInService(stateOf(this.node), this.node, facts, grounds, NO_SIGNS);
  }
}

class Replay {
  minute = 0;
  /** The nodes with a fault that is not over. */
  down = new Set();
  /** Those that a repair holds, and those of them that reboot. */
  waiting = [];
  active = [];
  log = [];
  needs = new Set();
  figures = { lostGpuHours: 0, reopened: 0, evicted: 0, messages: 0, handedOver: 0, stoppedHours: 0 };

  constructor(nodes, settings) {
    Object.assign(this, { nodes, maxUnavailable: 1, maxAttempts: 2, overridesBrake: true, readsEvery: 1, ...settings });
  }

  get now() {
    return this.minute * 60_000;
  }

  get time() {
    return new Date(this.now).toISOString();
  }

  strike(machine, fault) {
    if (machine.fault) return machine.later.push(fault);
    machine.fault = { ...fault, at: this.minute, jobEnd: jobEndOf({ at: this.minute }, fault.index) };
    machine.setFaulty(true);
    this.down.add(machine);
  }

  tick() {
    for (const machine of this.active.filter(({ bootsAt }) => bootsAt <= this.minute)) this.judge(machine);
    for (const machine of this.down) {
      if (!(machine.fault.fixedAt <= this.minute)) continue;
      machine.setFaulty(false);
      if (machine.passesGate('returned')) this.reopen(machine, 'returned', { attempts: [] });
    }
    if (this.minute % SCHEDULE_MINUTES === FAULT_FOR_MINUTES) {
      this.search([...this.down]);
      if (findStop(this.log, this.now)) this.figures.stoppedHours += SCHEDULE_MINUTES / 60;
    }
    this.takeTurns();
  }

  search(machines) {
    const lasting = machines.filter(({ fault }) => fault.at + FAULT_FOR_MINUTES <= this.minute);
    const held = new Set([...this.waiting, ...this.active].map(({ node }) => node));
    const logged = new Map(this.log.filter(isOpen).map((fault) => [fault.node, fault]));
    const rules = { maxAttempts: this.maxAttempts, held, logged, stop: findStop(this.log, this.now), now: this.now };
    const plans = lasting.map((machine) => ({
      machine,
      ...planRepair(machine.health, { ...rules, areNamed: this.isNamed(machine) }),
    }));
    if (describeStorm(plans, this.nodes)) throw new Error('The replay does not play a storm');
    const search = { faulty: plans, well: new Set(), gone: new Set(), slices: [], since: this.time, now: this.time };
    this.log = prune(withSearch(this.log, search), this.now);
    for (const plan of plans) {
      const { machine, move } = plan;
      if (move === 'pending') this.claim(machine);
      if (move === 'handOver') this.handOver(machine, describePlan(plan));
      for (const need of toNeeds(plan)) this.tell(machine, need);
    }
  }

  claim(machine) {
    machine.write({ maintenance: { workflowId: 'repair', series: this.time, state: 'waiting', isRepair: true } });
    this.waiting.push(machine);
  }

  handOver(machine, handedOver) {
    this.figures.handedOver++;
    machine.write({
      maintenance: null,
      repair: { ...currentRepairRecord(machine.node), handedOver, handedOverAt: this.time },
    });
  }

  /** People do what a message says: they fix a node that is handed over, and name one that the brake holds. */
  tell({ fault }, { node, cause, since }) {
    const key = `${node} ${cause} ${since ?? fault.at}`;
    if (this.needs.has(key)) return;
    this.needs.add(key);
    this.figures.messages++;
    const readAt = Math.ceil(this.minute / this.readsEvery) * this.readsEvery;
    if (cause === 'RepairsStopped' && this.overridesBrake) fault.namedAt = readAt;
    if (cause === 'HandedOver') fault.fixedAt = Math.max(fault.jobEnd, readAt + fault.outage) + TEST_MINUTES;
  }

  isNamed({ fault }) {
    return fault.namedAt <= this.minute;
  }

  takeTurns() {
    for (const machine of this.waiting) machine.isReady = machine.fault.jobEnd <= this.minute;
    const { turns } = planMoves(
      { queue: [], waiting: this.waiting, active: this.active },
      { maxUnavailable: this.maxUnavailable, maxWaiting: 0 },
      [],
    );
    for (const machine of turns) {
      this.waiting = this.waiting.filter((other) => other !== machine);
      const stop = findStop(this.log, this.now);
      if (stop && !this.isNamed(machine) && !stop.nodes.includes(machine.name)) {
        this.fail(machine, 'The repair was stopped');
        continue;
      }
      if (machine.fault.jobEnd > this.minute) this.figures.evicted++;
      const record = currentRepairRecord(machine.node);
      machine.write({
        repair: { ...record, attempts: [...record.attempts, { series: this.time, at: this.time, action: 'reboot' }] },
      });
      machine.bootsAt = this.minute + REBOOT_MINUTES;
      this.active.push(machine);
    }
  }

  judge(machine) {
    this.active = this.active.filter((other) => other !== machine);
    machine.setFaulty(!machine.fault.isCurable);
    if (machine.passesGate('verified')) return this.reopen(machine, 'repaired');
    this.fail(machine, 'The fault has outlasted the reboot');
    this.amend(machine, { outcome: 'notCured', notCuredAt: this.time });
    this.search([machine]);
  }

  fail(machine, reason) {
    machine.write({ maintenance: { ...stateOf(machine.node).maintenance, state: 'failed', reason } });
  }

  reopen(machine, outcome, repair) {
    if (machine.isFaulty) this.figures.reopened++;
    this.figures.lostGpuHours += ((this.minute - machine.fault.at) * GPUS) / 60;
    machine.write({ maintenance: null, repair }, false);
    this.amend(machine, { outcome, until: this.time });
    this.down.delete(machine);
    machine.fault = undefined;
    if (machine.later.length > 0) this.strike(machine, machine.later.shift());
  }

  amend({ name }, change) {
    this.log = this.log.map((fault) => (fault.node === name && isOpen(fault) ? { ...fault, ...change } : fault));
  }
}

/** A schedule that looks every five minutes, with the defaults of `repairGpu` unless `settings` replaces them. */
export function slipway(faults, nodes, settings) {
  const replay = new Replay(nodes, settings);
  const machines = new Map(faults.map(({ node }) => [node, new Machine(node)]));
  const coming = faults.map((fault, index) => ({ ...fault, index }));
  for (; coming.length + replay.down.size > 0; replay.minute++) {
    while (coming[0]?.at <= replay.minute) replay.strike(machines.get(coming[0].node), coming.shift());
    replay.tick();
  }
  return replay.figures;
}
