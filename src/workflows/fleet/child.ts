import { workflowInfo } from '@temporalio/workflow';
import type { ParsedInput } from '../../contracts/catalogue.js';
import type { Cluster } from '../../contracts/cluster.js';
import { clusterLabel } from '../../contracts/fleet.js';
import { canonical } from '../../contracts/text.js';
import { childId, ChildRun, shortHash } from '../engine/child.js';

/** One cluster's run. */
export class Child extends ChildRun {
  readonly label: string;

  constructor(
    { workflow, input, clusters, dryRun }: ParsedInput<'rollOut'>,
    readonly place: number,
    hasStarted: boolean,
    defaults: number,
  ) {
    const cluster = clusters[place] as Cluster;
    const label = clusterLabel(cluster);
    const id = childId(`${label.replace(/[^\w.-]+/g, '-').slice(0, 60)}-${shortHash(canonical(cluster))}`);
    // So that a retry of the roll-out leaves out the nodes that are done.
    const ofMaintenance = workflow === 'maintainNodes' && { series: workflowInfo().firstExecutionRunId };
    super(
      id,
      { workflow, input: { ...ofMaintenance, ...input, cluster, dryRun }, summary: label, defaults },
      hasStarted,
    );
    this.label = label;
  }
}
