import { z } from 'zod';
import { type CertTarget, checkCertsOptions, rotateCertsOptions } from '../../contracts/certs.js';
import { Failure } from '../../contracts/failures.js';
import { countWrites, MOST_LISTED } from '../../contracts/report.js';
import { clip } from '../../contracts/text.js';
import { type Attempt, defineActivity, inputOf } from '../ops/activity.js';
import { defineState } from '../runtime/saved-state.js';

export const checkInput = inputOf(checkCertsOptions);
const rotateInput = inputOf(rotateCertsOptions);

export type CheckInput = z.infer<typeof checkInput>;
export type RotateInput = z.infer<typeof rotateInput>;

/** What the cluster lock says that a run is doing. */
export const ROTATION_WORK = 'certificate rotation';

/** The cluster has no such target, or Slipway cannot rotate it there. */
export class NotRotatable extends Failure {}

/** Apart from the warnings, whose cap could drop one. */
export const LEFT_DUE_STATE = defineState('leftDue', z.array(z.string()));

const attentionOf = (attempt: Attempt) => attempt.state.get(LEFT_DUE_STATE, []);

/** For a certificate that is this step's to renew. The step fails when it has done the rest. */
export function leaveUnrenewed(attempt: Attempt, what: string): void {
  warnOfDue(attempt, what);
  attempt.gaps.undone(clip(`Due for renewal, but not renewed: ${what}`, 800));
}

/** For a certificate that a person must renew, such as a CA or another issuer's. */
export function warnOfDue(attempt: Attempt, what: string): void {
  callForAttention(attempt, `Due for renewal, but not renewed: ${what}`);
}

/** The run then needs attention, so that upkeep does not stamp it. */
export function callForAttention(attempt: Attempt, sentence: string): void {
  const reason = clip(sentence, 800);
  const reasons = attentionOf(attempt);
  if (reasons.length < MOST_LISTED && !reasons.includes(reason)) reasons.push(reason);
  attempt.report.warn(reason);
}

/** Makes an activity of one target's rotation. What is absent or unsupported is skipped, unless `targets` names it. */
export function defineRotation(
  name: CertTarget,
  what: string,
  rotate: (attempt: Attempt, input: RotateInput) => Promise<void>,
) {
  return defineActivity(rotateInput, async (attempt, input) => {
    try {
      await attempt.writer.retryConflicts(() => rotate(attempt, input));
    } catch (error) {
      if (!(error instanceof NotRotatable) || input.targets?.includes(name)) throw error;
      attempt.report.skipped({ kind: 'Certificates', name }, error.message);
      return { summary: error.message, skipped: true, isRotated: false, attention: attentionOf(attempt) };
    }
    const { counts } = attempt.report.settle();
    const isRotated = countWrites(counts) > 0;
    const attention = attentionOf(attempt);
    if (!isRotated && counts.unchanged === 0)
      return { summary: `Did not change ${what}`, skipped: true, isRotated, attention };
    return {
      summary: isRotated ? `${attempt.dryRun ? 'Would renew' : 'Renewed'} ${what}` : `No need to renew ${what}`,
      isRotated,
      attention,
    };
  });
}
