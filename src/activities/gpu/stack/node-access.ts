// The driver exporter counts GPUs in its own Node, which only a ClusterRole can let it read.
import { defineKind, type KubeObject } from '../../../kube/objects.js';
import { metadataOf, type StackAddress } from '../../cluster/gpus/stack/components.js';
import type { Attempt } from '../../ops/activity.js';
import { converge } from '../../ops/converge.js';
import { isOurs, notOurs } from '../../ops/ownership.js';

export const ClusterRoles = defineKind('rbac.authorization.k8s.io/v1', 'ClusterRole');
export const ClusterRoleBindings = defineKind('rbac.authorization.k8s.io/v1', 'ClusterRoleBinding');

function objectsOf(stack: StackAddress) {
  const { name: account, namespace, labels } = metadataOf(stack, 'validator');
  const metadata = { name: `slipway-${stack.name}-driver-exporter`, labels };
  const role = { metadata, rules: [{ apiGroups: [''], resources: ['nodes'], verbs: ['get'] }] };
  const binding = {
    metadata,
    roleRef: { apiGroup: 'rbac.authorization.k8s.io', kind: 'ClusterRole', name: metadata.name },
    subjects: [{ kind: 'ServiceAccount', name: account, namespace }],
  };
  return [
    { kind: ClusterRoles, object: role as KubeObject },
    { kind: ClusterRoleBindings, object: binding as KubeObject },
  ];
}

/** Grants that access, or takes it back. */
export async function setNodeAccess(attempt: Attempt, stack: StackAddress, isWanted: boolean): Promise<void> {
  for (const { kind, object } of objectsOf(stack)) {
    const live = await attempt.kube.find(kind, object.metadata);
    if (isWanted && live && !isOurs(live))
      throw notOurs(`The ${kind.kind} ${object.metadata.name}`, 'Give the stack another name', live);
    if (isWanted) await converge(attempt, kind, object, live);
    else if (live && isOurs(live)) await attempt.writer.delete(kind, [live]);
  }
}
