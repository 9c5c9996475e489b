// The pods of real systems, in the shapes that their controllers give them. docs/maintenance.md lists the systems.
export const NOW = Date.parse('2027-01-04T12:00:00Z');
export const ago = (minutes) => new Date(NOW - minutes * 60_000).toISOString();
export const GPU = { resources: { limits: { 'nvidia.com/gpu': '1' } } };
export const SHM = { name: 'shm', emptyDir: { medium: 'Memory' } };

export function ownedBy(owner) {
  const [apiVersion, kind, name] = owner.split(' ');
  return [{ apiVersion, kind, name, controller: true }];
}

export const conditionsOf = (...types) => types.map((type) => ({ type, status: 'True' }));

/** `owner` is "API-VERSION KIND NAME". */
export function podOf({
  name = 'p',
  node = 'a',
  owner,
  labels,
  annotations,
  age = 60,
  deletedAgo,
  gpu,
  status,
  ...spec
} = {}) {
  return {
    metadata: {
      namespace: 'ml',
      name,
      uid: name,
      labels,
      annotations,
      creationTimestamp: ago(age),
      deletionTimestamp: deletedAgo === undefined ? undefined : ago(deletedAgo),
      ownerReferences: owner && ownedBy(owner),
    },
    spec: { nodeName: node, restartPolicy: 'Always', containers: [{ name: 'main', ...(gpu && GPU) }], ...spec },
    status: { phase: 'Running', startTime: ago(age), conditions: conditionsOf('Ready'), ...status },
  };
}

export const objectOf = (name, { owner, ...rest } = {}) => ({
  metadata: { namespace: 'ml', name, ownerReferences: owner && ownedBy(owner) },
  ...rest,
});
