import type { TimeWindow } from '../../contracts/window.js';
import { readWeek, readWindow } from '../ops/window.js';

export { checkNeed, checkNode, handOverNode, reboot, runTask } from './actions.js';
export { cordonAhead } from './cordon-ahead.js';
export { emptyNode } from './empty.js';
export { checkOutcome } from './outcome.js';
export { awaitIdleNodes, awaitJobs } from './released.js';
export { giveUpNode, proveNode, reopenNode } from './reopen.js';
export { surveyNodes } from './survey.js';
export { takeNode } from './take.js';
export { watchNodes } from './watch.js';

export const readWindowAt = (window: TimeWindow, now: number) =>
  Promise.resolve({ ...readWindow(window, now), week: readWeek(window, now) });

export { closeSeries } from './close-series.js';

export { askController } from './controllers/ask.js';
export { awaitDriverVersion, endDriverHold, holdDriverUpgrade } from './controllers/driver-hold.js';
export { guardNode } from './guard.js';
export { clearLatePods } from './late-pods.js';
export { lockKured } from './lock-kured.js';
export { checkReturn, returnNodes } from './return-nodes.js';
