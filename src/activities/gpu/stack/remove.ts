import { lateStackPermissions, removeStackOptions } from '../../../contracts/gpu-stack.js';
import { ConfigMaps } from '../../../kube/objects.js';
import { refuseWhileInUse, removeRuntimeClasses } from '../../cluster/gpus/in-use.js';
import { readClaims, releaseNodes } from '../../cluster/gpus/stack/claims.js';
import { livePartsOf, metadataOf, objectQueries, STACK_LABEL } from '../../cluster/gpus/stack/components.js';
import { selects } from '../../cluster/gpus/stack/spec-schema.js';
import { NVIDIA } from '../../cluster/gpus/vendors/index.js';
import { defineActivity, inputOf } from '../../ops/activity.js';
import { requirePermissions } from '../../ops/permissions.js';
import { waitUntil } from '../../runtime/wait.js';
import { StackActor } from './actions.js';
import { setNodeAccess } from './node-access.js';
import { NOTHING_PRUNED, planPruning } from './pruning-plan.js';
import { stackQueries } from './reconciler.js';

const POLL_MS = 250;

/** The claim goes last. It outlives the record, so a retry finds the config, as does a removal after a record was deleted by hand. */
export const removeGpuStack = defineActivity(inputOf(removeStackOptions), async (attempt, { name, allowInUse }) => {
  const { kube, writer, dryRun } = attempt;
  const stack = (await readClaims(kube)).find((claim) => claim.name === name);
  if (!stack) return { summary: `The cluster has no GPU stack ${name}` };
  const checkUnused = async () => {
    if (!allowInUse) await refuseWhileInUse(attempt, NVIDIA, (node) => selects(stack, node));
  };
  await Promise.all([checkUnused(), requirePermissions(attempt, lateStackPermissions)]);

  const address = metadataOf(stack, 'record');
  const record = await kube.find(ConfigMaps, address);
  if (record && record.data?.removing !== 'true') {
    await writer.bookkeep('record', (client) => client.patch(ConfigMaps, address, { data: { removing: 'true' } }));
  }

  const actor = new StackActor(attempt, name, checkUnused);
  const { nodes, pods } = stackQueries(stack);
  let state = NOTHING_PRUNED;
  await waitUntil(attempt, { ...objectQueries(stack), nodes, pods }, async (watched) => {
    const parts = livePartsOf(stack, watched);
    const surplus = { stack: name, namespace: stack.namespace, parts, kept: new Set<never>() };
    const plan = planPruning({ ...watched, ...surplus, dryRun, now: kube.now() }, state);
    await actor.act(plan.actions);
    state = plan.state;
    return plan.blocker ? { ...plan.blocker, pollMs: POLL_MS } : { done: undefined };
  });

  await actor.lock.release();
  await setNodeAccess(attempt, stack, false);
  await removeRuntimeClasses(attempt, ({ metadata }) => metadata.labels?.[STACK_LABEL] === name);
  await attempt.writer.delete(ConfigMaps, record ? [record] : []);
  await releaseNodes(attempt, name);
  return { summary: `The GPU stack ${name} ${dryRun ? 'would be' : 'is'} removed` };
});
