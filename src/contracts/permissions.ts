/** A permission that a workflow needs in the target cluster. */
export interface Permission {
  /** `resource` or `group:resource`, with any subresource. */
  resource: string;
  verbs: readonly string[];
  /** `own` is the namespace that the workflow's input names. Without it, the permission is cluster-wide. */
  namespace?: 'own' | 'default' | 'kube-system' | 'kube-node-lease' | 'kube-public';
}

export const WATCH = ['list', 'watch'];
/** Server-side apply creates with `create` and changes with `patch`. */
export const APPLY = ['get', 'create', 'patch'];

export const RBAC_ADVICE = '"slipway rbac" prints the permissions that a workflow needs';

/** Whoever changes a Node or a DaemonSet also leaves an Event about it. */
export function withEventPermissions(permissions: readonly Permission[]): Permission[] {
  const writes = permissions.filter(isWrite);
  const events = writes.flatMap(({ resource, namespace }): Permission[] => {
    if (resource !== 'nodes' && resource !== 'apps:daemonsets') return [];
    return [{ resource: 'events', verbs: ['create'], namespace: resource === 'nodes' ? 'default' : namespace }];
  });
  return [...permissions, ...events];
}

export const isWrite = ({ resource, verbs }: Permission) =>
  resource !== 'pods/exec' && verbs.some((verb) => !['get', ...WATCH].includes(verb));

/** Whoever writes first checks that it is on the right cluster. */
export function withIdentityPermission(permissions: readonly Permission[]): Permission[] {
  const identity: Permission = { resource: 'namespaces', verbs: ['get'], namespace: 'kube-system' };
  return [...permissions, ...(permissions.some(isWrite) ? [identity] : [])];
}

/** What the owners of pods say. Without one of these, the pods of that kind are waited for. */
export const workloadPermissions: Permission[] = [
  'apps:replicasets',
  'apps:statefulsets',
  'kubeflow.org:mpijobs',
  'kubevirt.io:kubevirts',
  'kubevirt.io:virtualmachineinstances',
  'ray.io:rayclusters',
  'ray.io:rayjobs',
].map((resource) => ({ resource, verbs: ['list'] }));

/** For kured's lock, the Jobs of system-upgrade-controller and the Leases of Medik8s, whose namespaces may not exist. */
export const neighbourPermissions: Permission[] = ['apps:daemonsets', 'batch:jobs', 'coordination.k8s.io:leases'].map(
  (resource) => ({ resource, verbs: WATCH }),
);
