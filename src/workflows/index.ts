export * from './registered.js';
export { proxySlipwayActivities, type SlipwayActivities } from './engine/activity-options.js';
export { progressQuery, retrySignal } from './engine/run.js';
export { slipwayMaintainNode } from './maintenance/maintain-node.js';
export { slipwayUnknownWorkflow } from './unknown.js';
