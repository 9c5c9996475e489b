import type { TimeWindow } from '../../contracts/window.js';
import { readWindow } from '../ops/window.js';

export { checkNeed, checkNode, handOverNode, reboot, runTask } from './actions.js';
export { giveUpNode, proveNode, reopenNode } from './reopen.js';
export { awaitIdleNodes, awaitJobs } from './released.js';
export { surveyNodes } from './survey.js';
export { emptyNode, takeNode } from './take.js';
export { cordonAhead, watchNodes } from './waiting.js';

export const readWindowAt = (window: TimeWindow, now: number) => Promise.resolve(readWindow(window, now));

export { closeSeries } from './close-series.js';
