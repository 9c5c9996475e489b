import './threads.js';

export const runWorker = async () => (await import('../../dist/cli/worker.js')).runWorker();
