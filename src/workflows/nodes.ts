import { defineWorkflow } from './define.js';

export const UNTAINT = { activity: 'untaint', title: 'Remove taints' } as const;

export const untaint = defineWorkflow('untaint', (run, options) => run.step(UNTAINT, options));
