import { z } from 'zod';
import { type Cluster, cluster, runOptions } from './cluster.js';
import { type ClusterApiSource, clusterApiSource, fromClusterApi } from './cluster-api.js';
import { changedDefault } from './defaults.js';
import { faultReport, type FaultReport } from './fault-report.js';
import type { NodeRow } from './maintenance.js';
import type { RunFailure } from './progress.js';
import { emptyReport, needsAttention, type Report } from './report.js';
import { canonical, clip, few, groupBy, isRecord, plural } from './text.js';
import { PLAIN_ERRORS } from './validate.js';

export const MOST_CLUSTERS = 10_000;
/** Temporal takes a payload of 2 MB, and a roll-out that continues as new also carries its state. */
const MOST_INPUT_BYTES = 1_700_000;
/** Each child's start repeats it. */
const MOST_CHILD_INPUT_BYTES = 64 * 1024;

export const FLEET_SIGNALS = ['pause', 'resume', 'approve'] as const;
export type FleetSignal = (typeof FLEET_SIGNALS)[number];

const workflowInput = z.record(z.string(), z.unknown());

const member = cluster.safeExtend({
  input: workflowInput.optional().describe("This cluster's own input, in place of the roll-out's"),
});

const members = z.array(member).max(MOST_CLUSTERS, `must be at most ${MOST_CLUSTERS}; split the fleet`);

export type Member = z.output<typeof member>;

export const clusterOf = ({ input, ...rest }: Member): Cluster => rest;

export function rollOutInput<Name extends string>(workflows: Record<Name, { input: z.ZodType }>) {
  const bytesOf = (value: unknown) => new TextEncoder().encode(JSON.stringify(value)).length;
  return z
    .strictObject({
      workflow: z.enum(Object.keys(workflows) as Name[]).describe('The workflow to run on each cluster'),
      input: workflowInput.default({}).describe("The workflow's input, without the cluster"),
      clusters: changedDefault(members.default([]), { until: 2, former: members }).describe('The clusters, in order'),
      clusterApi: clusterApiSource
        .optional()
        .describe('Also take the clusters that Cluster API has when the run starts'),
      canary: z.int().min(0).max(500).default(1).describe('How many clusters go first. All of them must succeed'),
      maxParallel: z.int().min(1).max(500).default(10).describe('How many clusters to run at a time'),
      maxFailures: z.int().min(0).default(0).describe('Start no more clusters when more than this many have failed'),
      acceptAttention: z.boolean().optional().describe('Continue even if a canary needs attention'),
      approveAfterCanary: z.boolean().optional().describe('After the canaries, wait for the signal approve'),
      dryRun: runOptions.dryRun,
      strict: runOptions.strict,
    })
    .superRefine((given, context) => {
      const refuse = (path: PropertyKey[], message: string) => context.addIssue({ code: 'custom', path, message });
      if (!Object.hasOwn(workflows, given.workflow)) return;
      if (given.clusters.length === 0 && !given.clusterApi) refuse(['clusters'], 'must not be empty');

      const joinOf = (input: Record<string, unknown>) => (isRecord(input.karpenter) ? input.karpenter : input).join;
      function checkInput(input: Record<string, unknown>, path: PropertyKey[], isShared: boolean): void {
        for (const key of ['cluster', 'dryRun'].filter((one) => one in input))
          refuse([...path, key], "belongs in the roll-out's own input, not in the workflow's");
        const whole = { ...input, cluster: { inCluster: true } };
        const { error } = workflows[given.workflow].input.safeParse(whole, PLAIN_ERRORS);
        for (const issue of error?.issues ?? []) context.addIssue({ ...issue, path: [...path, ...issue.path] });

        const join = joinOf(input);
        if (isShared && isRecord(join) && (join.token ?? join.server ?? join.rancher))
          refuse(
            path,
            "has the join details of one cluster, but every cluster's machines would use them. Leave the join details out",
          );
        if (bytesOf(input) > MOST_CHILD_INPUT_BYTES) refuse(path, 'must be at most 64 KiB');
      }
      const sharing = given.clusterApi ? Infinity : given.clusters.filter(({ input }) => !input).length;
      if (sharing > 0 || given.clusters.length === 0) checkInput(given.input, ['input'], sharing > 1);
      const alike = groupBy(given.clusters, ({ input = given.input }) => canonical(joinOf(input)));
      for (const [place, { input }] of given.clusters.entries())
        if (input) checkInput(input, ['clusters', place, 'input'], alike.get(canonical(joinOf(input)))?.length !== 1);

      if (bytesOf(given) > MOST_INPUT_BYTES)
        refuse(
          ['clusters'],
          `the whole input must be at most ${MOST_INPUT_BYTES / 1e6} MB. Give clusters by path or Secret, or split the fleet`,
        );
      const seen = new Set<string>();
      const twice = given.clusters.findIndex(
        ({ name, input, ...place }) => seen.size === seen.add(canonical(place)).size,
      );
      if (twice >= 0) refuse(['clusters', twice], 'is in the list twice');
    });
}

/** For work that must reach every cluster, whatever happens on the others. */
export const EVERYWHERE = { canary: 0, maxParallel: 50, maxFailures: MOST_CLUSTERS };

/** A roll-out's own clusters, and then those that it has found. */
export function membersOf(
  input: { clusters?: Member[]; clusterApi?: ClusterApiSource | undefined },
  found: string[] = [],
): Member[] {
  const { clusters = [], clusterApi } = input;
  return clusterApi ? [...clusters, ...found.map((name) => fromClusterApi(clusterApi, name))] : clusters;
}

export interface FailureGroup extends Pick<RunFailure, 'type' | 'reason' | 'step'> {
  /** The first cluster's. */
  message: string;
  count: number;
  /** The first few. */
  clusters: string[];
  /** The workflow id of the first cluster's run. */
  runId: string;
}

export const MOST_CLUSTER_ROWS = 200;

const clusterRow = z.object({
  name: z.string(),
  state: z.enum(['completed', 'needs-attention', 'failed']),
  summary: z.string(),
});

export type ClusterRow = z.infer<typeof clusterRow>;

export const rollOutFindings = z.object({
  clusters: z
    .array(clusterRow)
    .describe(
      `A row for each cluster. With more than ${MOST_CLUSTER_ROWS} clusters, the rows with a problem are kept first`,
    ),
  faultReport: faultReport.optional().describe('For fleetReport: the reports of all clusters, as one'),
  succeeded: z.int(),
  needAttention: z.int().describe('How many of the successful clusters need attention. warnings names the first ones'),
});

export type RunEnding =
  | {
      report: Report;
      summary?: string;
      concern?: string | undefined;
      unchecked?: string[] | undefined;
      row?: NodeRow | undefined;
      faultReport?: FaultReport | undefined;
    }
  /** `made` is what the run had changed by then. */
  | { failure: RunFailure; made?: Report | undefined };

export const reportOf = (ending: RunEnding) => ('report' in ending ? ending.report : (ending.made ?? emptyReport()));

export type ChildResult = Report & { summary: string; attention?: string[]; unchecked?: string[]; row?: NodeRow };

export function toEnding(result: ChildResult): RunEnding {
  const { counts, changes, truncated, warnings, summary, attention = [], unchecked, row } = result;
  const concern = needsAttention(result) ? clip([...new Set([summary, ...attention])].join('. '), 500) : undefined;
  return {
    report: { counts, changes, truncated, warnings },
    summary,
    concern,
    unchecked,
    row,
    faultReport: faultReport.safeParse(result).data,
  };
}

/** Where a roll-out stands. */
export interface FleetProgress {
  total: number;
  succeeded: number;
  failed: number;
  running: number;
  /** Not started, or cancelled with the roll-out. */
  left: number;
  /** The workflow ids of the few runs that have run longest. */
  oldestRuns: string[];
  failures: FailureGroup[];
  /** The signal that it waits for. */
  awaits?: 'resume' | 'approve' | undefined;
  /** Once it has ended. */
  rows?: ClusterRow[];
  /** Once it has ended, for fleetReport: the reports of the clusters that have succeeded. */
  faultReport?: FaultReport | undefined;
  /** @internal Once it has ended: places in `clusters`, then in `found`. Every one from `notStartedFrom` on is left too. */
  places?: { failed: number[]; cancelled: number[]; notStartedFrom: number; found?: string[] | undefined };
}

export function clusterLabel({ name, context, secret, kubeconfig, inCluster }: Cluster): string {
  const place = secret ? `${secret.namespace}/${secret.name}` : kubeconfig?.split('/').slice(-2).join('/');
  return name ?? context ?? place ?? (inCluster ? 'in-cluster' : 'sealed');
}

type Tally = Pick<FleetProgress, 'total' | 'succeeded' | 'failed' | 'running' | 'left'>;

export function formatBar({ total, succeeded, failed, running, left }: Tally, width = 30): string {
  const upTo = (count: number) => Math.floor((count / total) * width);
  const done = upTo(succeeded + failed);
  const bad = Math.min(done, failed && Math.max(1, upTo(failed)));
  const busy = upTo(succeeded + failed + running) - done;
  const bar = '█'.repeat(done - bad) + '✖'.repeat(bad) + '▒'.repeat(busy) + '░'.repeat(width - done - busy);
  return `${bar} ${succeeded + failed}/${total}: ${succeeded} succeeded, ${failed} failed, ${running} running, ${left} left`;
}

export function formatFailureGroup({ count, clusters, type, reason, message }: FailureGroup): string {
  const more = count > clusters.length ? ', …' : '';
  return `${plural(count, 'cluster')} with ${type} ${reason} (${few(clusters, clusters.length)}${more}): ${message}`;
}
