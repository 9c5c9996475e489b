import { defineWorkflow } from './engine/define.js';

export const clusterStatus = defineWorkflow('clusterStatus', (run, options) =>
  run.step({ activity: 'slipwayClusterStatus', title: "Read the cluster's status" }, options),
);

export const fleetReport = defineWorkflow('fleetReport', (run, options) =>
  run.step({ activity: 'slipwayReportFaults', title: 'Read the faults and repairs' }, options),
);
