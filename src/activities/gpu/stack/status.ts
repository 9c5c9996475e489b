import { z } from 'zod';
import { target } from '../../../contracts/cluster.js';
import { stackStatusOptions } from '../../../contracts/gpu-stack.js';
import { present, requireRecord } from '../../cluster/gpus/stack/record.js';
import { defineActivity } from '../../ops/activity.js';

export const gpuStackStatus = defineActivity(
  z.strictObject({ ...target, ...stackStatusOptions }),
  async (attempt, { name }) => {
    const record = await requireRecord(attempt.kube, name);
    attempt.progress.conditions = record.conditions;
    const result = present(record);
    return { ...result, attention: result.ready ? undefined : [result.summary] };
  },
);
