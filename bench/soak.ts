import { readdirSync, readlinkSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import pMap from 'p-map';
import { Nodes } from '../src/kube/objects.js';
import { median, residentMb } from './measure.js';

const RUNS = 1000;
const STUCK_MS = 180_000;

function socketsOf(pid) {
  const isSocket = (fd) => {
    try {
      return readlinkSync(`/proc/${pid}/fd/${fd}`).startsWith('socket');
    } catch {
      return false;
    }
  };
  return readdirSync(`/proc/${pid}/fd`).filter(isSocket).length;
}

/** Two workers share the runs. One is killed again and again, and the other is watched for leaks. */
export async function soak(stack, report) {
  const survivor = await stack.startWorker();
  for (let index = 0; index < 10; index++) await stack.addNode(`node-${index}`);
  await stack.run('bringUp', { devicePlugin: { minNodes: 10 } });
  const markOf = (index) => ({ nodes: [`node-${index % 10}`], key: `run-${index}` });
  const kinds = [
    ({ nodes, key }) => ['label', { nodes, set: { [key]: '' } }],
    ({ nodes, key }) => ['taint', { nodes, taints: [`${key}:PreferNoSchedule`] }],
    () => ['bringUp', { verify: { nodes: ['node-0'] } }],
  ];

  let [isOver, kills] = [false, 0];
  async function killAtRandom() {
    for (; !isOver; kills++) {
      const victim = await stack.startWorker();
      await sleep(Math.random() * 4000);
      await victim.kill();
    }
  }
  const killing = killAtRandom();
  const samples = [];
  async function runOne(index) {
    const [workflow, input] = kinds[index % 10 === 9 ? 2 : index % 2](markOf(index));
    const ending = stack
      .run(workflow, input)
      .then(({ counts }) => workflow === 'bringUp' || counts.configured === 1, console.error);
    const isRight = await Promise.race([ending, sleep(STUCK_MS, false, { ref: false })]);
    if (index % 10 === 0) samples.push({ memory: residentMb(survivor.pid), sockets: socketsOf(survivor.pid) });
    stack.proxy.reset();
    return isRight;
  }
  const endings = await pMap(Array(RUNS).keys(), runOne, { concurrency: 20 });
  isOver = true;
  await killing;

  const nodes = await stack.kube.list({ kind: Nodes });
  const marks = new Set(
    nodes.flatMap(({ metadata, spec }) => [
      ...Object.keys(metadata.labels),
      ...(spec.taints ?? []).map(({ key }) => key),
    ]),
  );
  const lost = endings.filter((isRight, index) => !isRight || (index % 10 !== 9 && !marks.has(markOf(index).key)));
  report(`Of 1,000 runs under ${kills} kills, those lost, stuck or miscounted`, [lost.length], 0, { unit: '' });
  for (const [measure, unit] of [
    ['memory', 'MB'],
    ['sockets', ''],
  ]) {
    const quarter = (index) => median(samples.slice(index * 25, index * 25 + 25).map((sample) => sample[measure]));
    report(`The other worker's ${measure} in the last quarter`, [quarter(3)], quarter(1) * 1.15 + 5, {
      unit,
      peers: { 'the second quarter': [quarter(1)] },
    });
  }
}
