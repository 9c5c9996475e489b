// A maintenance holds kured's lock from before its first cordon until release.ts lets go of its last node.
import { CancellationScope, isCancellation, sleep } from '@temporalio/workflow';
import { toRunFailure } from '../../contracts/failure-chain.js';
import { emptyReport } from '../../contracts/report.js';
import type { Run } from '../engine/run.js';
import { addReport, type Tally } from './tally.js';

export const LOCK_KURED = { activity: 'slipwayLockKured', title: "Take kured's lock" } as const;
const RENEW = { activity: LOCK_KURED.activity, title: "Renew kured's lock", onlyReads: true } as const;
const RETRY_TIME = '5m';

/** Renews the run's share of the lock, until the returned function is called. */
export function keepKuredLock(run: Run, tally: Tally, onRenewal: () => void): () => void {
  const scope = new CancellationScope();
  async function renew(): Promise<never> {
    run.owesCleanUp = true;
    for (;;) {
      try {
        await run.inBackground(RENEW, { renews: true });
      } catch (error) {
        if (isCancellation(error)) throw error;
        const warning = `Cannot renew kured's lock, so kured may reboot nodes during this run: ${toRunFailure(error).message}`;
        addReport(tally, { ...emptyReport(), warnings: [warning] });
        await sleep(RETRY_TIME, { summary: "Try again to renew kured's lock" });
      }
      onRenewal();
    }
  }
  if (tally.hasKured) scope.run(renew).catch(() => {});
  return () => scope.cancel();
}
