import { setTimeout as sleep } from 'node:timers/promises';
import {
  RoleBindings,
  Roles,
  ServiceAccounts,
  Services,
} from '../../../src/activities/cluster/gpus/stack/components.js';
import { taskPodSelector } from '../../../src/activities/ops/task-pods.js';
import * as k from '../../../src/kube/objects.js';

const KINDS = [
  ...[k.Nodes, k.Pods, k.DaemonSets, k.Deployments, k.ConfigMaps, k.Secrets, k.RuntimeClasses],
  ...[Services, ServiceAccounts, Roles, RoleBindings],
];
const ACCEPTANCE = 'slipway.dev/acceptance';
const LOCK = { kind: k.Leases, namespace: 'kube-system', fieldSelector: 'metadata.name=slipway' };

/** What differs between two undisturbed runs. */
const RANDOM_FIELDS = /^(uid|clusterIPs?|timeAdded|slipway\.dev\/(certificate|restart)|deprecated\..*generation)$/;
const RANDOM_TEXT = /\d{4}-\d\d-\d\dT[\d:.]+Z|[0-9a-f]{8}-[0-9a-f-]{27}/g;

function gistOf(kind, { metadata: { labels, annotations, deletionTimestamp }, status, ...content }) {
  if (kind === k.Pods) return { images: content.spec.containers.map(({ image }) => image), phase: status.phase };
  const gist = {
    labels,
    annotations,
    deletionTimestamp,
    ...content,
    gpus: status?.allocatable?.['nvidia.com/gpu'] ?? status?.allocatable?.['amd.com/gpu'],
  };
  // The node controller takes this one off and puts it back, as it sees fit.
  if (kind === k.Nodes) gist.spec.taints = gist.spec.taints?.filter(({ key }) => !key.endsWith('/unreachable'));
  // Each run has its own mark.
  if (annotations?.[ACCEPTANCE])
    gist.annotations = { ...annotations, [ACCEPTANCE]: { ...JSON.parse(annotations[ACCEPTANCE]), run: undefined } };
  // The rest is times and UIDs.
  if (content.data?.faults)
    gist.data = JSON.parse(content.data.faults).map(({ node, actions, outcome }) => [node, actions, outcome]);
  if (kind === k.Secrets) gist.data = Object.keys(content.data ?? {});
  const text = JSON.stringify(gist, (key, value) => (RANDOM_FIELDS.test(key) ? undefined : value));
  return JSON.parse(text.replace(RANDOM_TEXT, '*'));
}

/** A controller's pod is known by its place, since its name is random. */
function keyOf({ kind }, { metadata, spec }) {
  const name = metadata.generateName
    ? `${metadata.generateName.replace(metadata.labels['pod-template-hash'], '')}@${spec.nodeName}`
    : metadata.name;
  return `${kind} ${metadata.namespace ?? ''}/${name}`;
}

/** All that a run may have changed in the cluster, by object. The task pods of a `rival` run are not its leftovers. */
export async function stateOf(stack, { kinds = [], ignore = /^$/ }, rival = undefined) {
  const labelSelector = rival && taskPodSelector(rival.id).replace(' in ', ' notin ');
  const queries = [
    ...[...new Set([...KINDS, ...kinds])].map((kind) => ({ kind, labelSelector, optional: true })),
    LOCK,
  ];
  const entries = await Promise.all(
    queries.map(async (query) =>
      (await stack.kube.list(query)).map((object) => [keyOf(query.kind, object), gistOf(query.kind, object)]),
    ),
  );
  return Object.fromEntries(entries.flat().filter(([key]) => !ignore.test(key)));
}

/** The cluster's controllers may still be at work on what a run asked for. */
export async function settledState(look) {
  let state;
  for (let last; !last || JSON.stringify(last) !== JSON.stringify(state); await sleep(400))
    [last, state] = [state, await look()];
  return state;
}
