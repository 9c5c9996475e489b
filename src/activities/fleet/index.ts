export { awaitRun } from './await-run.js';
export { findClusters } from './find-clusters.js';
export { pauseChildren } from './pause-children.js';
