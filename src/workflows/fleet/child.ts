import { workflowInfo } from '@temporalio/workflow';
import type { ParsedInput } from '../../contracts/catalogue.js';
import type { Cluster } from '../../contracts/cluster.js';
import { clusterLabel, clusterOf, type Member } from '../../contracts/fleet.js';
import { canonical } from '../../contracts/text.js';
import { childId, ChildRun, shortHash } from '../engine/child.js';
import { Run } from '../engine/run.js';

export function childIdOf(cluster: Cluster): string {
  return childId(
    `${clusterLabel(cluster)
      .replace(/[^\w.-]+/g, '-')
      .slice(0, 60)}-${shortHash(canonical(cluster))}`,
  );
}

/** One cluster's run. */
export class Child extends ChildRun {
  readonly label: string;

  constructor(
    { workflow, input, clusters, dryRun }: ParsedInput<'rollOut'>,
    readonly place: number,
    hasStarted: boolean,
    parent: Run,
  ) {
    const member = clusters[place] as Member;
    const cluster = clusterOf(member);
    const label = clusterLabel(cluster);
    const { lineage, isRerun, isNewWork } = parent.origin.pins;
    const { cronSchedule, firstExecutionRunId } = workflowInfo();
    const cronId = cronSchedule ? firstExecutionRunId : undefined;
    // A node's run of an earlier release knows its series only from its input.
    const ofMaintenance = workflow === 'maintainNodes' && { series: lineage };
    super(
      childIdOf(cluster),
      {
        workflow,
        input: { ...ofMaintenance, ...(member.input ?? input), cluster, dryRun },
        summary: label,
        parent,
        pins: { lineage, isRerun, isNewWork, cronId, partOf: 'rollOut' },
      },
      hasStarted,
    );
    this.label = label;
  }
}
