import { formatFinding } from '../../../contracts/findings.js';
import { groupBy } from '../../../contracts/text.js';
import { fullName, isNodeReady, type Node } from '../../../kube/objects.js';
import type { Attempt } from '../../ops/activity.js';
import { ownerOf } from '../../ops/ownership.js';
import { toFindings } from './diagnose/findings.js';
import { surveyHealth } from './health/survey.js';
import { countHeldGpus } from './holders.js';
import { countOf, hasGpuLabel } from './inventory.js';

/** A whole cluster's GPUs in a few numbers. Those of a node that is not Ready count as faulty. */
export async function summariseGpus(attempt: Attempt, nodes: Promise<Node[]>) {
  // Where no node looks like a GPU node, the survey takes all for suspects.
  const health = (await surveyHealth(attempt, {}, { nodes })).filter(
    // Each suspect is expected to have one GPU, so only a higher count is evidence.
    ({ node, shares, wantedShares }) =>
      shares > 0 || wantedShares > 1 || countOf(node.status?.capacity) > 0 || hasGpuLabel(node),
  );
  let [working, faulty] = [0, 0];
  for (const { node, shares, wantedShares } of health) {
    const usable = isNodeReady(node) ? shares : 0;
    working += usable;
    faulty += Math.max(shares, wantedShares) - usable;
  }
  const used = health.length > 0 ? await countHeldGpus(attempt) : 0;
  const byProvider = groupBy(health, ({ plugin }) => (plugin ? fullName(plugin.metadata) : 'no DaemonSet'));
  return {
    gpus: { total: working + faulty, used, free: Math.max(0, working - used), faulty },
    providers: [...byProvider].map(([name, nodes]) => {
      const plugin = nodes[0]?.plugin;
      return { name, managedBy: plugin ? ownerOf(plugin) : 'unknown', nodes: nodes.length };
    }),
    problems: toFindings(health)
      .filter(({ code }) => code !== 'ResourceRenamed')
      .map(formatFinding),
  };
}
