// A cordon does not stop a pod that tolerates it, or that names its node. Evicting such a pod again would never end.
import { z } from 'zod';
import { digest } from '../../../common/digest.js';
import { controllerOf, type Pod, uidOf } from '../../../kube/objects.js';
import { tolerates } from '../../../kube/scheduling.js';

const CORDON = { key: 'node.kubernetes.io/unschedulable', effect: 'NoSchedule' };
const MOST_MARKS = 1000;

/** The newest pods when the drain began: their second of creation, and their marks unless they are too many. */
export const newestPods = z.object({ createdAt: z.string(), marks: z.array(z.string()).optional() });
export type NewestPods = z.infer<typeof newestPods>;

const createdAt = ({ metadata }: Pod) => metadata.creationTimestamp ?? '';
const markOf = (pod: Pod) => digest(uidOf(pod), 8);

export function findNewest(pods: readonly Pod[]): NewestPods {
  const last = pods.map(createdAt).reduce((a, b) => (a > b ? a : b), '');
  const newest = pods.filter((pod) => createdAt(pod) === last);
  return { createdAt: last, marks: newest.length <= MOST_MARKS ? newest.map(markOf) : undefined };
}

/** By order and id, so no two clocks meet. */
export function isLatecomer(pod: Pod, { createdAt: last, marks }: NewestPods): boolean {
  return createdAt(pod) === last ? marks !== undefined && !marks.includes(markOf(pod)) : createdAt(pod) > last;
}

/** The same for a pod and for its replacement on that node. */
export function placeOf(pod: Pod): string | undefined {
  const controller = controllerOf(pod);
  return controller && `${controller.uid} on ${pod.spec?.nodeName}`;
}

/** Names the toleration that lets a pod onto a cordoned node. */
export function describeToleration({ spec }: Pod): string | undefined {
  const toleration = spec?.tolerations?.find((one) => tolerates(one, CORDON));
  if (!toleration) return undefined;
  const fields = Object.entries(toleration).map(([field, value]) => `${field}: ${value}`);
  return `its toleration {${fields.join(', ')}} allows it on a cordoned node`;
}
