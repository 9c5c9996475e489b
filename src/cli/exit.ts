import { Failure, messageOf } from '../contracts/failures.js';
import { paint, printJson, say } from './output.js';

export const EXIT = { done: 0, failed: 1, badInput: 2, cancelled: 130, terminated: 143 } as const;

export function badInput(message: string): Failure {
  return new Failure('InvalidInput', 'BadArgument', message);
}

/** Prints why a command failed, and returns its exit code. */
export function reportError(error: unknown, asJson: boolean, more: object = {}): number {
  if (!(error instanceof Failure)) {
    say(`${paint('red', 'Error')}: ${messageOf(error)}`);
    return EXIT.failed;
  }
  const { type, reason, message, step, findings } = error as Failure & { step?: string; findings?: unknown[] };
  say(`${paint('red', type)}: ${message}`);
  if (asJson) printJson({ failure: { type, reason, message, step, findings }, ...more });
  return type === 'InvalidInput' ? EXIT.badInput : EXIT.failed;
}
