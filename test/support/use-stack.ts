import { afterAll, afterEach, beforeAll } from 'vitest';
import { Stack } from './stack.js';

/** One stack for a test file, emptied after each test. `worker` is the environment of its worker, or false for none. */
export function useStack({ worker = {}, kinds = [], ...options } = {}) {
  const stack = new Stack();
  beforeAll(async () => {
    await stack.start(options);
    if (worker) stack.worker = await stack.startWorker(typeof worker === 'function' ? await worker(stack) : worker);
  });
  afterEach(() => stack.reset(kinds));
  afterAll(() => stack.stop());
  return stack;
}
