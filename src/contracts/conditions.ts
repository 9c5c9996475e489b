import { z } from 'zod';

export const condition = z.object({
  type: z.enum(['Ready', 'Errored']),
  status: z.enum(['True', 'False']),
  reason: z.string(),
  message: z.string(),
  lastTransitionTime: z.string(),
});

export type Condition = z.infer<typeof condition>;
