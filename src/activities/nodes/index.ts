export { clearNode } from './clear.js';
export { drain, liftCordons, releaseClaims } from './drain.js';
export { cordon, label, taint, uncordon } from './marks.js';
export { untaint } from './untaint.js';
