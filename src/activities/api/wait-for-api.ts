import { parseJson } from '../../common/json.js';
import { apiOptions } from '../../contracts/api.js';
import { hasStatus } from '../../contracts/failures.js';
import { clip, few, plural } from '../../contracts/text.js';
import { isNodeReady, nameOf, type Node, Nodes } from '../../kube/objects.js';
import type { KubeReader } from '../../kube/reader.js';
import { notKubernetes } from '../../kube/responses.js';
import { defineActivity, inputOf } from '../ops/activity.js';
import { type Verdict, waitUntil } from '../runtime/wait.js';

const PROBE_TIMEOUT_MS = 5000;
/** A balancer may have one good backend among several, so a single success proves little. */
const SUCCESSES_IN_A_ROW = 3;

/** Returns the server's version. `/version` and cached lists respond long before the server is ready, so they come last. */
async function probe(kube: KubeReader): Promise<string> {
  const ask = (path: string, action: string) => ({ path, action, timeoutMs: PROBE_TIMEOUT_MS });
  async function listNodes(): Promise<void> {
    const { kind } = await kube.json<{ kind: string }>({ ...ask('/api/v1/nodes', 'list nodes'), query: { limit: 1 } });
    if (kind !== 'NodeList') throw notKubernetes(kube.server);
  }
  for (let successes = 0; successes < SUCCESSES_IN_A_ROW; successes++) {
    try {
      if ((await kube.text(ask('/readyz', 'get /readyz'))).trim() !== 'ok') throw notKubernetes(kube.server);
    } catch (error) {
      // Rancher does not forward /readyz to its own cluster.
      if (!hasStatus(error, 404)) throw error;
      await listNodes();
    }
  }
  await listNodes();
  const version = parseJson(await kube.text(ask('/version', 'read /version')))?.gitVersion;
  if (typeof version !== 'string') throw notKubernetes(kube.server);
  return clip(version, 64);
}

function countReadyNodes(nodes: readonly Node[], wanted: number): Verdict<number> {
  const notReady = nodes.filter((node) => !isNodeReady(node));
  const ready = nodes.length - notReady.length;
  if (ready >= wanted) return { done: ready };

  const why = notReady[0]?.status?.conditions?.find(({ type }) => type === 'Ready')?.message;
  const others = notReady.length > 0 ? `not Ready: ${few(notReady.map(nameOf))}` : 'no other node has joined';
  return {
    waitReason: 'NodeReady',
    waitingFor: `${plural(wanted, 'Ready node')} (${ready} so far; ${others}${why ? `: ${clip(why, 200)}` : ''})`,
    advice: 'Check the kubelet and the network plugin on those nodes, or lower minReadyNodes',
  };
}

export const waitForApi = defineActivity(inputOf(apiOptions), async (attempt, input) => {
  const version = await waitUntil(attempt, {}, async () => ({ done: await probe(attempt.kube) }));
  const { server } = attempt.kube;
  const found = { server, version, summary: `Kubernetes ${version} is ready at ${server}` };
  if (input.minReadyNodes === 0) return { ...found, readyNodes: undefined };

  const readyNodes = await waitUntil(attempt, { nodes: { kind: Nodes } }, ({ nodes }) =>
    countReadyNodes(nodes, input.minReadyNodes),
  );
  return { ...found, readyNodes, summary: `${found.summary}, with ${plural(readyNodes, 'Ready node')}` };
});
