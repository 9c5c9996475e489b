export { reconcileMgrCount, reconcileMonCount } from './daemon-counts.js';
export { cephFilesystemOk, waitForCephFilesystem } from './filesystem.js';
export { setManagerPoolReplication } from './manager-pool.js';
export { prioritizeRook } from './priority.js';
export { setReplication } from './replication.js';
export { useNodesForStorage } from './storage-nodes.js';
