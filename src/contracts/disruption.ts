import { z } from 'zod';
import { image } from './gpu.js';
import { dnsLabel } from './names.js';
import { type Right, WATCH } from './rights.js';

export const HOST_TASK_IMAGE = 'docker.io/library/busybox:1.37.0';

export const hostTaskOptions = z
  .strictObject({
    namespace: dnsLabel.default('kube-system').describe('Namespace of the pods that work on hosts'),
    image: image.default(HOST_TASK_IMAGE).describe('Their image: any with a POSIX shell and its usual tools'),
  })
  .prefault({});

export type HostTaskOptions = z.infer<typeof hostTaskOptions>;

export const hostTaskRights: Right[] = [
  { resource: 'pods', verbs: [...WATCH, 'create', 'delete'], namespace: 'own' },
  { resource: 'events', verbs: WATCH, namespace: 'own' },
];

export const lockRights: Right[] = [
  { resource: 'coordination.k8s.io:leases', verbs: ['get', 'create', 'update', 'delete'], namespace: 'kube-system' },
  { resource: 'pods', verbs: ['list'] },
];
