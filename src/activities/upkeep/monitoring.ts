import { monitoringOptions } from '../../contracts/upkeep.js';
import { defineKind, type KubeObject, Nodes } from '../../kube/objects.js';
import { defineActivity, inputOf } from '../ops/activity.js';

type Scaled = KubeObject & { spec: { replicas?: number } };

const GROUP = 'monitoring.coreos.com/v1';
export const Prometheuses = defineKind<Scaled>(GROUP, 'Prometheus');
export const Alertmanagers = defineKind<Scaled>(GROUP, 'Alertmanager');

/** Every Node counts, ready or not, so that an outage does not scale the monitoring down. */
export const scaleMonitoring = defineActivity(inputOf(monitoringOptions), async (attempt, input) => {
  const { namespace } = input;
  const nodeCount = (await attempt.kube.list({ kind: Nodes })).length;
  const found: string[] = [];
  for (const [kind, name, most] of [
    [Prometheuses, input.prometheus, 2],
    [Alertmanagers, input.alertmanager, 3],
  ] as const) {
    const replicas = Math.max(1, Math.min(most, nodeCount));
    const subject = { kind: kind.kind, namespace, name };
    await attempt.writer.retryConflicts(async () => {
      const live = await attempt.kube.findOptional(kind, subject);
      if (!live) return attempt.report.skipped(subject, 'it does not exist');
      // The operator runs one where none is set. Prometheus's scale subresource would change its shards instead.
      const has = live.spec.replicas ?? 1;
      if (has === replicas) attempt.report.unchanged(subject);
      else await attempt.writer.patch(kind, live, { spec: { replicas } }, `replicas from ${has} to ${replicas}`);
      found.push(`${kind.kind} ${replicas}`);
    });
  }
  return found.length > 0
    ? { summary: `Replicas: ${found.join(', ')}` }
    : { summary: `The namespace ${namespace} has no Prometheus and no Alertmanager`, skipped: true };
});
