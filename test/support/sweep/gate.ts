import { setTimeout as sleep } from 'node:timers/promises';
import { Nodes, Pods } from '../../../src/kube/objects.js';
import { answer, drop, isWrite } from '../proxy.js';
import { isOwn, labelOf } from './writes.js';

/** A second run reaches the cluster under this path, so the proxy can tell the two apart. */
export const RIVAL_PATH = '/k8s/clusters/rival';
export const isRival = ({ url }) => url.startsWith(RIVAL_PATH);

const OTHER_CLUSTER = JSON.stringify({ kind: 'Namespace', metadata: { name: 'kube-system', uid: 'other' } });
/** After a write that a wait follows, this is within that wait. */
const INTO_WAIT_MS = 100;
/** Longer than from a run's last read to the write that follows from it. */
const IN_FLIGHT_MS = 300;

/**
 * Holds a run still at one point while something else happens. No client can guard against a change that comes while
 * its request travels, so a write that was held is not passed on. It gets a 429, and the run must decide again.
 */
export class Gate {
  harmToOpenNodes = [];
  /** Whether a request reaches another cluster, as behind a gateway whose backend has changed. */
  isElsewhere = () => false;
  writesElsewhere = [];
  /** The write at the point, and those before it. */
  writes = [];
  /** Resolves when the run has reached the point. */
  reached = new Promise((resolve) => (this.reach = resolve));
  /** Awaited before each write that passes. */
  beforeWrite = async () => {};

  constructor(stack, { label, nth }) {
    this.stack = stack;
    let count = 0;
    const isPoint = (seen, when) => `${when} ${labelOf(seen)}` === label && !isRival(seen) && ++count === nth;
    stack.proxy.inject(
      () => true,
      async (exchange) => {
        const { seen } = exchange;
        if (labelOf(seen) && !isRival(seen)) this.writes.push(seen);
        if (isPoint(seen, 'before')) this.close();
        await this.handle(exchange);
        if (isPoint(seen, 'in the wait after')) setTimeout(() => this.close(), INTO_WAIT_MS);
      },
    );
  }

  /** Lets new requests pass, for another worker. Those that are held stay held. */
  letOthersPass() {
    this.isClosed = false;
  }

  async open() {
    if (this.isClosed) await sleep(IN_FLIGHT_MS);
    this.isClosed = false;
    this.release();
  }

  close() {
    this.isClosed = true;
    this.opened = new Promise((resolve) => (this.release = resolve));
    // A write that had passed must have its effect before anything else happens.
    void Promise.allSettled([...this.passing]).then(this.reach);
  }

  passing = new Set();

  async handle(exchange) {
    const { seen } = exchange;
    if (this.isClosed && !isRival(seen)) {
      await this.opened;
      if (isWrite(seen)) return (exchange.forward ? answer(429, '', { 'Retry-After': '0' }) : drop)(exchange);
    }
    if (this.isElsewhere(seen) && seen.url.endsWith('/namespaces/kube-system'))
      return answer(200, OTHER_CLUSTER)(exchange);
    if (!isWrite(seen)) return exchange.pass();
    // Helm is a process of its own, and checks nothing once it runs.
    if (this.isElsewhere(seen) && isOwn(seen)) this.writesElsewhere.push(labelOf(seen));
    const passing = this.inspect(seen).then(() => exchange.pass());
    this.passing.add(passing);
    await passing.finally(() => this.passing.delete(passing));
  }

  async inspect(seen) {
    const { kube } = this.stack;
    await this.beforeWrite();
    const task = /"name":"(slipway-(?:reboot|run)-\w+)".*"nodeName":"([^"]+)"/.exec(seen.body);
    const host = task && (await kube.find(Nodes, { name: task[2] }));
    if (host && !host.spec.unschedulable) this.harmToOpenNodes.push(`${task[1]} on ${task[2]}`);
    const [, namespace, name] = /namespaces\/([^/]+)\/pods\/([^/]+)\/eviction/.exec(seen.url) ?? [];
    const pod = name && (await kube.find(Pods, { namespace, name }));
    const node = pod && (await kube.find(Nodes, { name: pod.spec.nodeName }));
    if (node && !node.spec.unschedulable) this.harmToOpenNodes.push(`${name} from ${pod.spec.nodeName}`);
  }
}
