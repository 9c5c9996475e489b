import type { KubeConfig } from '@kubernetes/client-node';
import { Context } from '@temporalio/activity';
import { z } from 'zod';
import { type Cluster, type SecretReference, target } from '../../contracts/cluster.js';
import { withDefaultsOf } from '../../contracts/defaults.js';
import type { StepLink } from '../../contracts/progress.js';
import type { Report } from '../../contracts/report.js';
import { validate } from '../../contracts/validate.js';
import type { AccessPolicy } from '../../credentials/policy.js';
import { connect, exportConnection, resolveSecret } from '../../kube/access.js';
import { KubeReader } from '../../kube/reader.js';
import { type ActivityResult, runAttempt, withTypedFailure } from '../runtime/run-attempt.js';
import { serviceFacts } from '../runtime/service-facts.js';
import { type ActivityInput, type AttemptSetup, defaultsOf, TemporalAttempt } from '../runtime/temporal-attempt.js';
import { temporalClock } from '../runtime/temporal-clock.js';
import { traced } from '../runtime/tracing.js';
import { ChangeEvents } from './change-events.js';
import { Writer } from './writer.js';

/** What an activity works with. `kube` can only read, and every write goes through `writer`. */
export class Attempt extends TemporalAttempt {
  readonly writer: Writer;
  readonly events = new ChangeEvents(this);

  constructor(setup: AttemptSetup) {
    super(setup);
    this.writer = new Writer({
      dryRun: this.dryRun,
      session: this.session,
      uninterruptibleSession: () =>
        connect(setup.input.cluster, this.policy, new AbortController().signal, this.pinning.connectOptions),
      changeLog: this.changeLog,
      confirmation: this.confirmation,
      log: this.context.log,
      events: this.events,
      beforeWrite: async (mustFinish) => {
        await Promise.all([this.pinning.announce(), mustFinish || this.ancestry.requireWanted()]);
      },
    });
  }

  /** A read-only client for a second cluster. */
  readerOf(cluster: Cluster): KubeReader {
    return new KubeReader(connect(cluster, this.policy, this.signal));
  }

  readSecret(reference: SecretReference): Promise<Uint8Array> {
    return resolveSecret(reference, this.policy, this.signal);
  }

  /** The step's access to its cluster, for another program. One that writes must run within `writer.perform`. */
  kubeConfig(): Promise<KubeConfig> {
    return exportConnection(this.session);
  }
}

export type Activity<Input, Result> = (input: Input, link?: StepLink) => Promise<Result & Report>;

/** The schema of an activity's input: these options, with `cluster` and `dryRun`. */
export const inputOf = <Options extends z.ZodRawShape>(options: Options) => z.strictObject({ ...target, ...options });

/** Makes an activity of `work`, and adds validation, the deadline, heartbeats, the report and typed failures. */
export function defineActivity<Schema extends z.ZodType<ActivityInput>, Result extends ActivityResult>(
  schema: Schema,
  work: (attempt: Attempt, input: z.output<Schema>) => Promise<Result>,
): (policy: AccessPolicy) => Activity<z.input<Schema>, Result> {
  return (policy) => {
    async function activity(given: z.input<Schema>, link?: StepLink): Promise<Result & Report> {
      const input = await withTypedFailure(() => validate(withDefaultsOf(defaultsOf(link), schema), given));
      const context = Context.current();
      const [clock, service] = await Promise.all([temporalClock(context), link && serviceFacts(context)]);
      const attempt = await withTypedFailure(() => new Attempt({ context, input, policy, link, clock, service }));
      const run = () => runAttempt(attempt, () => work(attempt, input).finally(() => attempt.events.flush()));
      return traced(context, { cluster: input.cluster, link }, run);
    }
    return Object.assign(activity, { schema });
  };
}
