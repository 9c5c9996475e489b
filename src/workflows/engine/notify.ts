import { proxyActivities } from '@temporalio/workflow';
import type { Activities } from '../../activities/index.js';
import type { Delivery } from '../../contracts/notices.js';

const { slipwayPostNotice } = proxyActivities<Activities>({
  startToCloseTimeout: '15s',
  scheduleToCloseTimeout: '30 days',
  retry: { initialInterval: '1s', maximumInterval: '5m' },
  summary: 'Post to the webhook',
});

/** Posts one notice, however long the webhook or the workers are away. */
export function slipwayNotify(delivery: Delivery): Promise<void> {
  return slipwayPostNotice(delivery);
}
