import { stackStatusOptions } from '../../../contracts/gpu-stack.js';
import { present, requireRecord } from '../../cluster/gpus/stack/record.js';
import { defineActivity, inputOf } from '../../ops/activity.js';

export const gpuStackStatus = defineActivity(inputOf(stackStatusOptions), async (attempt, { name }) => {
  const record = await requireRecord(attempt.kube, name);
  attempt.progress.conditions = record.conditions;
  const result = present(record);
  return { ...result, attention: result.ready ? undefined : [result.summary] };
});
