import { defineWorkflow } from './engine/define.js';

export const uninstall = defineWorkflow('uninstall', (run, options) =>
  run.step({ activity: 'slipwayUninstall', title: "Remove Slipway's records" }, options),
);
