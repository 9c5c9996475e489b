import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { ROOT } from './processes.js';

/** The environment of a worker whose clock is wrong. */
export const withSkew = (skewMs) => ({
  NODE_OPTIONS: `--import ${ROOT}test/support/skewed-clock.js`,
  SLIPWAY_TEST_SKEW_MS: String(skewMs),
});

/**
 * A worker whose way to Temporal can be cut. As in a network partition, Temporal gives up on its connections, and the
 * worker hears nothing until the way is back.
 */
export async function startDistantWorker(stack, env = {}) {
  const [host, port] = stack.temporal.address.split(':');
  const pairs = new Set();
  let isCut = false;
  const relay = createServer({ noDelay: true }, (near) => {
    const far = isCut ? undefined : connect({ host, port: Number(port), noDelay: true });
    const pair = { near, far };
    pairs.add(pair);
    near.on('error', () => {}).on('close', () => (pairs.delete(pair), far?.destroy()));
    if (far) near.pipe(far.on('error', () => {})).pipe(near);
  });
  await once(relay.listen(0, '127.0.0.1'), 'listening');
  const worker = await stack.startWorker({ ...env, TEMPORAL_ADDRESS: `127.0.0.1:${relay.address().port}` });
  function setCut(value) {
    isCut = value;
    for (const { near, far } of pairs) (isCut ? far : near)?.destroy();
  }
  void worker.done.then(() => (setCut(false), relay.close()));
  return Object.assign(worker, { setCut });
}

function cutOff(worker) {
  worker.setCut(true);
  return () => worker.setCut(false);
}

function freeze(worker) {
  worker.signal('SIGSTOP');
  const reconnect = cutOff(worker);
  return () => (reconnect(), worker.signal('SIGCONT'));
}

/** The ways to lose a worker that is not dead. Each takes it away, and returns the function that brings it back. */
export const ABSENCES = { 'cut off from Temporal': cutOff, frozen: freeze };

/** Distant workers that stay frozen until a test needs another one. A start costs more than most cases of a sweep. */
export class SpareWorkers {
  #frozen = new Map();

  constructor(stack) {
    this.stack = stack;
  }

  async take(env = {}) {
    const kind = JSON.stringify(env);
    const { worker, wake } = this.#frozen.get(kind)?.pop() ?? {};
    wake?.();
    return worker ?? Object.assign(await startDistantWorker(this.stack, env), { kind });
  }

  keep(worker) {
    this.#frozen.set(worker.kind, [...(this.#frozen.get(worker.kind) ?? []), { worker, wake: freeze(worker) }]);
  }
}
