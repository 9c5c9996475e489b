// Stands in for node:worker_threads in the packed worker. The SDK starts its workflow thread only after it has loaded,
// and that thread then loads much the same again. Started here, the two load side by side.
import { isMainThread, Worker as Thread } from 'worker_threads';

export * from 'worker_threads';

const ENTRY = 'workflow-worker-thread.js';
let waiting = isMainThread ? new Thread(new URL(ENTRY, import.meta.url)) : undefined;

export function Worker(file, options) {
  if (!waiting || options || !String(file).endsWith(ENTRY)) return new Thread(file, options);
  const thread = waiting;
  waiting = undefined;
  return thread;
}
