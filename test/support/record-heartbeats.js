// Loaded into a worker while the tests record. It notes each new heartbeat, and changes none.
import { appendFileSync } from 'node:fs';
import { Context } from '@temporalio/activity';

const current = Context.current;
const watched = new WeakSet();

Context.current = () => {
  const context = current();
  if (watched.has(context)) return context;
  watched.add(context);
  const { heartbeat, info } = context;
  let last;
  context.heartbeat = (details) => {
    const line = `${JSON.stringify({ activity: info.activityType, carried: details?.carried })}\n`;
    if (details && line !== last) appendFileSync(`${process.env.SLIPWAY_TEST_RECORD}/heartbeats.jsonl`, (last = line));
    heartbeat(details);
  };
  return context;
};
