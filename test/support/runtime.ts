import { DefaultLogger, Runtime } from '@temporalio/worker';

/** What the workers in this process have logged. The SDK allows one runtime for a process, which test files share. */
export const logged = [];
Runtime.install({
  logger: new DefaultLogger('INFO', (entry) => logged.push(entry)),
  telemetryOptions: { logging: { filter: { core: 'ERROR', other: 'ERROR' } } },
  shutdownSignals: [],
});
