import type { Finding } from '../../../../contracts/findings.js';
import { groupBy } from '../../../../contracts/text.js';
import { nameOf } from '../../../../kube/objects.js';
import { quote } from '../../../ops/evidence.js';
import { CAUSES, type Diagnosis } from './causes.js';
import type { NodeDiagnosis } from './diagnose.js';

const MOST_FINDINGS = 10;
const MOST_NODES_NAMED = 10;

/** Groups nodes by cause. What waiting cannot fix comes first. */
export function toFindings(verdicts: readonly NodeDiagnosis[]): Finding[] {
  const faulty = verdicts.flatMap(({ node, diagnosis }) => (diagnosis ? { name: nameOf(node), ...diagnosis } : []));
  faulty.sort((a, b) => (a.name < b.name ? -1 : 1));
  const kindOf = ({ code, fix, waitingHelps, fault }: Diagnosis) =>
    [code, fix, waitingHelps, fault?.xid, fault?.action].join();
  const findings = [...groupBy(faulty, kindOf).values()].map((group) => {
    const nodes = group.slice(0, MOST_NODES_NAMED).map(({ name }) => name);
    return toFinding(group[0] as Diagnosis, nodes, group.length);
  });
  const rank = ({ code, waitingHelps }: Finding) => Number(waitingHelps) + Number(code === 'PluginStarting');
  findings.sort((a, b) => rank(a) - rank(b) || b.nodeCount - a.nodeCount || a.code.localeCompare(b.code));
  return findings.slice(0, MOST_FINDINGS);
}

export function toFinding(
  { code, evidence, fix, waitingHelps, fault }: Diagnosis,
  nodes: string[] = [],
  nodeCount = 0,
): Finding {
  const usual = CAUSES[code];
  return {
    code,
    nodes,
    nodeCount,
    cause: usual.cause,
    evidence: quote(evidence),
    fix: fix ?? usual.fix,
    waitingHelps,
    ...fault,
  };
}
