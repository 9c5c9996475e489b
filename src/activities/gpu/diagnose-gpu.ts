import { formatFinding } from '../../contracts/findings.js';
import { diagnoseOptions } from '../../contracts/gpu.js';
import { MOST_LISTED } from '../../contracts/report.js';
import { oneNodeChoice } from '../../contracts/selectors.js';
import { few, plural } from '../../contracts/text.js';
import { fullName, nameOf } from '../../kube/objects.js';
import { toFindings } from '../cluster/gpus/diagnose/findings.js';
import { surveyHealth } from '../cluster/gpus/health/survey.js';
import { defineActivity, inputOf } from '../ops/activity.js';

export const diagnoseGpu = defineActivity(inputOf(diagnoseOptions).check(oneNodeChoice), async (attempt, options) => {
  const verdicts = await surveyHealth(attempt, options);
  const findings = toFindings(verdicts);
  const working = verdicts.filter(({ diagnosis }) => !diagnosis || diagnosis.code === 'ResourceRenamed').length;
  const rows = verdicts.map(({ node, plugin, diagnosis, shares }) => ({
    name: nameOf(node),
    gpus: shares,
    plugin: plugin && fullName(plugin.metadata),
    code: diagnosis?.code,
  }));
  rows.sort((a, b) => Number(!a.code) - Number(!b.code) || a.name.localeCompare(b.name));
  const causes = findings.length > 0 ? `; found ${few(findings.map(({ code }) => code))}` : '';
  return {
    summary: `GPUs work on ${working} of ${plural(verdicts.length, 'node')}${causes}`,
    healthy: working === verdicts.length,
    findings,
    attention: findings.filter(({ code }) => code !== 'ResourceRenamed').map(formatFinding),
    nodeCount: verdicts.length,
    nodes: rows.slice(0, MOST_LISTED),
  };
});
