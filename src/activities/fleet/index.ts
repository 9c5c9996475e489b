export { awaitRun } from './await-run.js';
export { findClusters } from './find-clusters.js';
