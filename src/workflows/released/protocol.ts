/** From the parent to a node's run that has asked for its turn. */
export const TURN_SIGNAL = 'slipwayTurn';
