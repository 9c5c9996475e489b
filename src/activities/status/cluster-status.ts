import { inParallel } from '../../common/async.js';
import { parseJson } from '../../common/json.js';
import { MOST_LISTED } from '../../contracts/report.js';
import { statusOptions } from '../../contracts/status.js';
import { clip, few, plural } from '../../contracts/text.js';
import { isCordoned, isNodeReady, nameOf, type Node, Nodes } from '../../kube/objects.js';
import { apiRows, ownCertificateRows } from '../cluster/control-plane/certificate-rows.js';
import { summariseGpus } from '../cluster/gpus/overview.js';
import { readStacks } from '../cluster/gpus/stack/record.js';
import { cordonManagers, NodeClaims } from '../cluster/nodes/claims.js';
import { isInManualWork, stateOf } from '../cluster/nodes/state.js';
import { type Attempt, defineActivity, inputOf } from '../ops/activity.js';
import { readLockHolder } from '../ops/lock.js';
import { surveyNeighbours } from './neighbours.js';

async function describeCordons({ kube }: Attempt, cordoned: readonly Node[]) {
  const managers = new Map<Node, string[]>();
  // A list leaves out who set each field.
  await inParallel(cordoned, async (node) =>
    managers.set(node, cordonManagers((await kube.find(Nodes, node.metadata)) ?? node)),
  );
  return cordoned.map((node) => {
    const { claim, maintenance, repair, acceptance } = stateOf(node);
    const record = claim ?? (maintenance?.state === 'done' ? undefined : maintenance);
    const by = record?.workflowId ?? (few(managers.get(node) ?? []) || 'unknown');
    const why = record?.reason ?? repair?.handedOver ?? acceptance?.rejection;
    return { node: nameOf(node), by, why: why && clip(why, 200) };
  });
}

async function readNodes(attempt: Attempt, nodes: Node[]) {
  const cordoned = nodes.filter(isCordoned);
  const notReady = nodes.filter((node) => !isNodeReady(node)).map(nameOf);
  // A claim that cannot be read is still shown as a cordon.
  const held = await new NodeClaims(attempt).findAllHeld(cordoned.filter((node) => stateOf(node).claim));
  return {
    notReady,
    manual: held.filter(isInManualWork).map(nameOf),
    nodeCounts: { total: nodes.length, ready: nodes.length - notReady.length, cordoned: cordoned.length },
    cordons: await describeCordons(attempt, cordoned.slice(0, MOST_LISTED)),
    claims: held.slice(0, MOST_LISTED).flatMap((node) => {
      const { claim } = stateOf(node);
      return claim
        ? { node: nameOf(node), workflowId: claim.workflowId, reason: claim.reason, since: claim.since }
        : [];
    }),
  };
}

export const clusterStatus = defineActivity(inputOf(statusOptions), async (attempt, input) => {
  const listing = attempt.kube.list({ kind: Nodes });
  const [
    about,
    { notReady, manual, ...ofNodes },
    { problems, gpus, providers },
    stacks,
    certificates,
    lock,
    neighbours,
  ] = await Promise.all([
    attempt.kube.text({ path: '/version', action: 'read /version' }),
    listing.then((nodes) => readNodes(attempt, nodes)),
    summariseGpus(attempt, listing),
    readStacks(attempt.kube),
    Promise.all([apiRows, ownCertificateRows].map((read) => read(attempt, input.renewBefore))).then((rows) =>
      rows.flat(),
    ),
    readLockHolder(attempt),
    surveyNeighbours(attempt, listing),
  ]);
  const version = clip(String(parseJson(about)?.gitVersion), 64);
  const { total, ready, cordoned } = ofNodes.nodeCounts;
  const due = certificates.filter((one) => one.due).map(({ name }) => name);
  const attention = [
    ...(notReady.length > 0 ? [`Nodes that are not Ready: ${few(notReady)}`] : []),
    ...(manual.length > 0
      ? [`Nodes in manual maintenance: ${few(manual)}. "slipway report" says how to end each wait`]
      : []),
    ...problems,
    ...neighbours.attention,
    ...stacks.flatMap(({ ready, message }) => (ready ? [] : message)),
    ...(due.length > 0 ? [`Certificates expire soon: ${few(due)}`] : []),
  ];
  const summary = `Kubernetes ${version}; ${ready} of ${plural(total, 'node')} Ready, ${cordoned} cordoned; ${plural(gpus.total, 'GPU')}: ${gpus.used} used, ${gpus.free} free, ${gpus.faulty} faulty`;
  return {
    summary,
    attention,
    version,
    ...ofNodes,
    otherTools: neighbours.otherTools,
    gpus,
    providers,
    stacks,
    certificates,
    lock,
  };
});
