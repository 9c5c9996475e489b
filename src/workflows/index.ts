export { type SlipwayActivities, proxySlipwayActivities } from './engine/activity-options.js';
export { slipwayNotify } from './engine/notify.js';
export { progressQuery, retrySignal } from './engine/run.js';
export { slipwayMaintainNode } from './maintenance/maintain-node.js';
export * from './registered.js';
export { slipwayUnknownWorkflow } from './unknown.js';
