/** The timings of a worker whose nodes are simulated. Real nodes and the tests that ask for `realSpeed` keep the real ones. */
export const QUICK = {
  kubeletTurnMs: 4000,
  pluginSettleMs: 7000,
  reportDelayMs: 10_000,
  labelDelayMs: 10_000,
  briefRetryMs: 3000,
  cleanUpMs: 45_000,
  awaitTurnMs: 5000,
};
