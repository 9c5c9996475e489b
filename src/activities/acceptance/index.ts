export { concludeAcceptance } from './conclude.js';
export { endAcceptance } from './let-go.js';
export { runRound } from './round.js';
export { takeNodesToTest } from './take.js';
