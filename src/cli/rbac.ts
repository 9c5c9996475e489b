import { catalogue, type WorkflowName } from '../contracts/catalogue.js';
import { type Permission, withEventPermissions, withIdentityPermission } from '../contracts/permissions.js';
import { groupBy } from '../contracts/text.js';

const GROUP = 'rbac.authorization.k8s.io';

export interface Grant {
  name: string;
  /** The namespaces that the workflows' inputs name. */
  namespaces: readonly string[];
  subjects: readonly { kind: string; name: string; namespace?: string }[];
}

function toRules(permissions: readonly Permission[]) {
  return [...groupBy(permissions, ({ resource }) => resource)]
    .sort(([a], [b]) => a.localeCompare(b))
    .map(([resource, same]) => {
      const [name = '', group = ''] = resource.split(':').reverse();
      const verbs = [...new Set(same.flatMap(({ verbs }) => verbs))].sort();
      return { apiGroups: [group], resources: [name], verbs };
    });
}

/** A ClusterRole, a Role for each namespace that is written to, and their bindings if there are subjects. */
export function rbacObjects(workflows: readonly WorkflowName[], { name, namespaces, subjects }: Grant) {
  const permissions = workflows.flatMap((workflow) =>
    withEventPermissions(withIdentityPermission(catalogue[workflow].permissions)),
  );
  const scoped = permissions.flatMap((permission) =>
    (permission.namespace === 'own' ? namespaces : [permission.namespace ?? '']).map((scope) => ({
      ...permission,
      scope,
    })),
  );
  return [...groupBy(scoped, ({ scope }) => scope)]
    .sort(([a], [b]) => a.localeCompare(b))
    .flatMap(([namespace, granted]) => {
      const kind = namespace ? 'Role' : 'ClusterRole';
      const head = { apiVersion: `${GROUP}/v1`, kind, metadata: { name, ...(namespace ? { namespace } : {}) } };
      const binding = { ...head, kind: `${kind}Binding`, roleRef: { apiGroup: GROUP, kind, name }, subjects };
      return [{ ...head, rules: toRules(granted) }, ...(subjects.length > 0 ? [binding] : [])];
    });
}
