export * from './registered.js';
export { proxySlipwayActivities, type SlipwayActivities } from './proxies.js';
export { progressQuery, retrySignal } from './run.js';
