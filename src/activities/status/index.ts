export { clusterStatus } from './cluster-status.js';

export { reportFaults } from './report.js';
