// Each heartbeats.jsonl holds what a released worker saved while its own tests ran: for each activity, enough heartbeats
// to show every field that it wrote.
import { expect, it } from 'vitest';
import { z } from 'zod';
import { rotationState } from '../../src/activities/certs/control-plane.js';
import { RESTARTS_DUE_STATE } from '../../src/activities/certs/rancher-renewal.js';
import { FIRST_SEEN_STATE } from '../../src/activities/certs/secrets.js';
import { LEFT_DUE_STATE } from '../../src/activities/certs/target.js';
import { DRAIN_STATE } from '../../src/activities/cluster/workloads/empty-nodes.js';
import { RESTARTS_STATE } from '../../src/activities/gpu/plugin/idle-restarts.js';
import { VENDOR_STATE } from '../../src/activities/gpu/plugin/provider.js';
import { REMOVED_STATE } from '../../src/activities/gpu/plugin/remove.js';
import { IN_FLIGHT_STATE } from '../../src/activities/gpu/plugin/wait.js';
import { TESTS_STATE } from '../../src/activities/gpu/verify/verification.js';
import { createActivities } from '../../src/activities/index.js';
import { RELEASE_STATE } from '../../src/activities/karpenter/install.js';
import { EXCLUSION_STATE } from '../../src/activities/karpenter/upgrader.js';
import { VERIFY_STATE } from '../../src/activities/karpenter/verify.js';
import { NEEDED_STATE } from '../../src/activities/maintenance/take.js';
import { handOverState } from '../../src/activities/ops/hand-over.js';
import { hostTaskState } from '../../src/activities/ops/host-task.js';
import { LOCK_STATE } from '../../src/activities/ops/lock.js';
import { POSITION_STATE, turnsState } from '../../src/activities/ops/node-by-node.js';
import { TASK_NAMESPACE_STATE } from '../../src/activities/ops/task-pods.js';
import { SUSPECTS_STATE } from '../../src/activities/repair/find.js';
import { ChangeLog } from '../../src/activities/runtime/change-log.js';
import { SavedState } from '../../src/activities/runtime/saved-state.js';
import { MANAGER_POOL_STATE } from '../../src/activities/storage/manager-pool.js';
import { PRIORITY_STATE } from '../../src/activities/storage/priority.js';
import { RELEASES, storedLines } from '../support/stored.js';

const heartbeats = Object.keys(RELEASES).flatMap((release) =>
  storedLines(release, 'heartbeats').map((one) => ({ release, ...one })),
);

const SLOTS = [
  LOCK_STATE,
  TASK_NAMESPACE_STATE,
  POSITION_STATE,
  IN_FLIGHT_STATE,
  RESTARTS_STATE,
  REMOVED_STATE,
  TESTS_STATE,
  FIRST_SEEN_STATE,
  RELEASE_STATE,
  EXCLUSION_STATE,
  VERIFY_STATE,
  MANAGER_POOL_STATE,
  PRIORITY_STATE,
  DRAIN_STATE,
  LEFT_DUE_STATE,
  NEEDED_STATE,
  RESTARTS_DUE_STATE,
  SUSPECTS_STATE,
  VENDOR_STATE,
];

function slotOf(key) {
  const [, name, node] = /^(.*) (?:on|of|to) (.*)$/.exec(key) ?? [];
  if (name === 'turns') return turnsState(node);
  if (name?.endsWith(' handed')) return handOverState({ name: name.replace(' handed', ''), node });
  if (name === 'certs') return rotationState(node);
  return name ? hostTaskState({ name, node, result: z.looseObject({}) }) : SLOTS.find((slot) => slot.key === key);
}

it.each([
  ['0.1.0', 56],
  ['0.2.0', 76],
])('has a heartbeat of every activity of %s that saves one', (version, count) => {
  const released = new Set(heartbeats.flatMap(({ release, activity }) => (release === version ? activity : [])));
  expect(released.size).toBe(count);
  expect(Object.keys(createActivities({}))).toEqual(expect.arrayContaining([...released]));
});

it.each(heartbeats.map(({ release, activity, carried }) => [activity, release, carried]))(
  'opens the state of %s from %s whole',
  (_, __, carried) => {
    const state = SavedState.open({ carried: structuredClone(carried) }, 0, 0);
    expect(state.carried).toEqual({ ...carried, version: 1 });
    expect(new ChangeLog(state.carried.ledger).save()).toEqual(carried.ledger);
    // The first release's "drained" only said when to renew the deadline, which is itself saved.
    const { drained, ...memory } = carried.memory;
    for (const [key, value] of Object.entries(memory)) {
      expect(slotOf(key)?.key).toBe(key);
      expect(state.get(slotOf(key), {}), key).toEqual(value);
    }
  },
);

it.each([
  ['a newer version', { version: 2 }],
  ['no deadline', { deadline: undefined }],
  ['a damaged value', { memory: { lock: { isHeld: 'yes' } } }],
])('leaves state with %s to another worker', (_, change) => {
  const open = () => SavedState.open({ carried: { ...heartbeats[0].carried, ...change } }, 0, 0).get(LOCK_STATE, {});
  expect(open).toThrow(expect.objectContaining({ reason: 'UnknownState', retry: 'untilDeadline' }));
});
