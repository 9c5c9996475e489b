import { afterAll, afterEach, beforeAll } from 'vitest';
import { Stack } from './stack.js';

/** A Temporal server and a worker for a test file, on the test worker's control plane, which is emptied after each test.
 * `worker` is the environment of its worker, or false for none. */
export function useStack({ worker = {}, kinds = [], ...options } = {}) {
  const stack = new Stack();
  beforeAll(async () => {
    const needsOwnPlane = ['host', 'apiServerFlags', 'controllerFlags'].some((name) => name in options);
    await stack.start({ shared: !needsOwnPlane, realSpeed: 'host' in options, ...options });
    if (worker) stack.worker = await stack.startWorker(typeof worker === 'function' ? await worker(stack) : worker);
  });
  afterEach(() => stack.reset(kinds));
  afterAll(() => stack.stop());
  return stack;
}
