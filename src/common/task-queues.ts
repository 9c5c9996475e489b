import { digest } from './digest.js';

const LOCAL_QUEUE = 'slipway-local-';

/** A queue of one id alone, so that a rerun of the same command resumes the run and takes no one else's. */
export const localQueue = (id: string) => LOCAL_QUEUE + digest(id, 16);
export const isLocalQueue = (taskQueue: string) => taskQueue.startsWith(LOCAL_QUEUE);

/** A command's own queue ends with the command. So its notices wait where any command with that webhook finds them. */
export const deliveryQueue = (taskQueue: string, webhook: URL) =>
  isLocalQueue(taskQueue) ? `slipway-notices-${digest(webhook.href, 8)}` : taskQueue;
