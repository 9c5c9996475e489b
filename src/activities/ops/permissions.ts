import type { V1SelfSubjectAccessReview } from '@kubernetes/client-node';
import { inParallel } from '../../common/async.js';
import { Failure } from '../../contracts/failures.js';
import { type Permission, RBAC_ADVICE } from '../../contracts/permissions.js';
import { canonical, few } from '../../contracts/text.js';
import { defineKind, type KubeObject } from '../../kube/objects.js';
import { Attempt } from './activity.js';

const AccessReviews = defineKind<KubeObject & Pick<V1SelfSubjectAccessReview, 'spec' | 'status'>>(
  'authorization.k8s.io/v1',
  'SelfSubjectAccessReview',
);

function toAttributes({ resource: full, verbs, namespace }: Permission, own?: string) {
  const [path = '', group = ''] = full.split(':').reverse();
  const [resource, subresource] = path.split('/');
  return verbs.map((verb) => ({
    verb,
    group,
    resource,
    subresource,
    namespace: namespace === 'own' ? own : namespace,
  }));
}

/**
 * Fails unless the user has these permissions. It is for those that a step first uses after its first write: any other
 * fails by itself in time. `own` is the namespace that the input names.
 */
export async function requirePermissions(attempt: Attempt, permissions: readonly Permission[], own?: string) {
  const wanted = permissions.flatMap((permission) => toAttributes(permission, own));
  const missing: string[] = [];
  await inParallel([...new Map(wanted.map((one) => [canonical(one), one])).values()], async (resourceAttributes) => {
    const review = { metadata: { name: '' }, spec: { resourceAttributes } };
    if ((await attempt.writer.preview.create(AccessReviews, review)).status?.allowed) return;
    const { verb, resource, subresource, namespace } = resourceAttributes;
    missing.push(`${verb} ${resource}${subresource ? `/${subresource}` : ''}${namespace ? ` in ${namespace}` : ''}`);
  });
  if (missing.length === 0) return;
  const message = `The user of the kubeconfig cannot ${few(missing.sort())} on ${attempt.kube.server}. ${RBAC_ADVICE}`;
  throw new Failure('AccessDenied', 'Forbidden', message, { retry: 'briefly' });
}
