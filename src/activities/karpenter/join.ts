import { isIPv6 } from 'node:net';
import { parseJson, parseJsonValue } from '../../common/json.js';
import type { SecretReference } from '../../contracts/cluster.js';
import { Failure } from '../../contracts/failures.js';
import type { InstallOptions, Join } from '../../contracts/karpenter.js';
import { decodeText } from '../../credentials/documents.js';
import {
  byName,
  fullName,
  internalAddresses,
  isLinux,
  isNodeReady,
  nameOf,
  type Node,
  type Secret,
  Secrets,
} from '../../kube/objects.js';
import { bareHost } from '../../kube/proxy.js';
import { isControlPlane, isServer } from '../cluster/nodes/roles.js';
import type { Attempt } from '../ops/activity.js';
import { withHostShell } from '../ops/host-shell.js';
import { isKarpenterNode } from '../cluster/karpenter/kinds.js';
import { mergeRke2Config, textSetting } from './rke2-config.js';

const CONFIG_DIR = '/etc/rancher/rke2';
const READ = new URL('read-rke2-config.sh', import.meta.url);

interface Found {
  server?: string | undefined;
  token?: string | undefined;
  isServerToken?: boolean;
}

/** Editors and `echo` add a line break, which must not be encoded with the secret. */
export async function readSecretText(attempt: Attempt, field: string, reference: SecretReference): Promise<string> {
  try {
    const text = decodeText(await attempt.readSecret(reference)).replace(/[\r\n]+$/, '');
    // A decoder puts this in place of bytes that are not Unicode, so the secret would be another one.
    if (text.includes('\uFFFD')) throw new Failure('InvalidInput', 'BadSecret', 'must be saved as UTF-8');
    if (text.trim() && !/[\r\n]/.test(text)) return text;
    throw new Failure('InvalidInput', 'BadSecret', 'must be one line that is not empty');
  } catch (error) {
    if (!(error instanceof Failure) || attempt.signal.aborted) throw error;
    // Nothing is about to write this file, unlike an installer's kubeconfig.
    const retry = error.type === 'NotFound' ? 'never' : error.retry;
    throw new Failure(error.type, error.reason, `${field}: ${error.message}`, { retry });
  }
}

function isAddressOf(nodes: readonly Node[], url: string): boolean {
  const host = URL.canParse(url) ? bareHost(new URL(url)) : undefined;
  return nodes.some(({ status }) => status?.addresses?.some(({ address }) => address === host));
}

/** Every machine has a join address, also a worker. A purged server's plan stays, so a Ready node's comes first. */
export function chooseJoinUrl(plans: readonly Secret[], nodes: readonly Node[]): string | undefined {
  const urls = byName(plans).flatMap(({ metadata: { labels = {}, annotations = {}, deletionTimestamp } }) => {
    const isServing = labels['rke.cattle.io/control-plane-role'] === 'true' && !deletionTimestamp;
    return (isServing && annotations['rke.cattle.io/join-url']) || [];
  });
  return urls.find((url) => isAddressOf(nodes.filter(isNodeReady), url)) ?? urls[0];
}

async function fromRancher(
  attempt: Attempt,
  nodes: readonly Node[],
  { cluster, name, namespace }: NonNullable<Join['rancher']>,
): Promise<Found> {
  const kube = attempt.readerOf(cluster);
  const address = { namespace, name: `${name}-rke-state` };
  const state = await kube.find(Secrets, address);
  if (!state) {
    const message = `Rancher's cluster has no Secret ${fullName(address)}. Check join.rancher.name. An imported cluster has no such Secret`;
    throw new Failure('NotFound', 'SecretMissing', message);
  }
  const plans = await kube.list({
    kind: Secrets,
    namespace,
    fieldSelector: 'type=rke.cattle.io/machine-plan',
    labelSelector: `rke.cattle.io/cluster-name=${name}`,
  });
  const [agent, server] = ['agentToken', 'serverToken'].map((key) =>
    Buffer.from(state.data?.[key] ?? '', 'base64')
      .toString()
      .trim(),
  );
  return { server: chooseJoinUrl(plans, nodes), token: agent || server, isServerToken: !agent };
}

function chooseSource(nodes: readonly Node[], named: string | undefined): Node {
  const ready = byName(
    nodes.filter(
      (node) => isNodeReady(node) && isLinux(node) && (named ? nameOf(node) === named : !isKarpenterNode(node)),
    ),
  );
  const rank = (node: Node) => 2 * Number(isServer(node)) + Number(!node.metadata.labels?.['rke.cattle.io/machine']);
  const [best] = ready.sort((a, b) => rank(a) - rank(b));
  if (best) return best;
  throw new Failure(
    'NotFound',
    'NodeNotFound',
    `No Ready Linux node${named ? ` named ${named}` : ''} has an RKE2 config to read. Give join.token`,
  );
}

function fromHost(attempt: Attempt, source: Node, { hostTask }: InstallOptions): Promise<Found> {
  const node = nameOf(source);
  return withHostShell(
    attempt,
    { name: 'read-join', node, mounts: [{ path: CONFIG_DIR }] },
    hostTask,
    async (shell) => {
      async function read(...names: string[]) {
        const lines = [...(await shell(READ, ...names)).matchAll(/^(\S*) (.+)$/gm)];
        return new Map(lines.map(([, data = '', name = '']) => [name, Buffer.from(data, 'base64')]));
      }
      const config = mergeRke2Config(await read(), node);
      async function tokenOf(key: string): Promise<string | undefined> {
        const [token, file] = [textSetting(config, key), textSetting(config, `${key}-file`)];
        if (token ?? !file) return token;
        const content = file?.startsWith(`${CONFIG_DIR}/`) ? (await read(file)).get(file) : undefined;
        if (content) return decodeText(content).trim();
        throw new Failure(
          'Unsupported',
          'TokenFile',
          `${node} has its ${key} in ${file}, which is missing or outside ${CONFIG_DIR}. Give join.token`,
        );
      }
      const agent = await tokenOf('agent-token');
      return {
        server: textSetting(config, 'server'),
        token: agent ?? (await tokenOf('token')),
        isServerToken: !agent && isServer(source),
      };
    },
  );
}

/** The first server has no `server` of its own, and port 6443 would be the wrong one. */
export function serverFromNodes(nodes: readonly Node[]): string | undefined {
  const ready = byName(nodes.filter((node) => isNodeReady(node) && !isKarpenterNode(node)));
  const told = ready.flatMap(({ metadata: { annotations = {} } }) => {
    const words = [parseJsonValue(annotations['rke2.io/node-args'] ?? '')].flat();
    const url = words.includes('--server')
      ? words[words.lastIndexOf('--server') + 1]
      : parseJson(annotations['rke2.io/node-env'] ?? '')?.RKE2_URL;
    return typeof url === 'string' ? url : [];
  });
  const [address] = ready.filter(isControlPlane).flatMap(internalAddresses);
  return told[0] ?? (address && `https://${isIPv6(address) ? `[${address}]` : address}:9345`);
}

/** Where new nodes join, and with what. Use them in the same activity, and return neither. */
export async function findJoinDetails(attempt: Attempt, nodes: readonly Node[], options: InstallOptions) {
  const { join } = options;
  const given = join.token && (await readSecretText(attempt, 'join.token', join.token)).trim();
  let found: Found = {};
  if (join.rancher && !(given && join.server)) found = await fromRancher(attempt, nodes, join.rancher);
  else if (!given) found = await fromHost(attempt, chooseSource(nodes, join.node), options);

  const [token, server] = [given ?? found.token, join.server ?? found.server ?? serverFromNodes(nodes)];
  if (!token) throw new Failure('NotFound', 'NoJoinToken', 'No join token was found. Give join.token or join.rancher');
  if (/^\*+$/.test(token))
    throw new Failure(
      'InvalidInput',
      'MaskedToken',
      "The join token is only asterisks. RKE2 masks it that way in a Node's annotations. Give the real token",
    );
  if (!server?.startsWith('https://'))
    throw new Failure('NotFound', 'NoJoinServer', 'No https address to join was found. Give join.server');
  if (!given && found.isServerToken) {
    const risk =
      "Only the server token was found, and it gives each new machine an administrator's permissions. Give an agent token as join.token";
    if (!join.allowServerToken && !attempt.hasFormerDefaults)
      throw new Failure('Unsafe', 'ServerToken', `${risk}, or set join.allowServerToken`);
    attempt.report.warn(risk);
  }
  if (join.rancher && server === found.server && !isAddressOf(nodes, server))
    attempt.report.warn(
      "Rancher's join address is not a node of this cluster. Check join.rancher.name before a pool creates a paid machine",
    );
  if (server.endsWith(':6443')) attempt.report.warn('The join address has the port 6443, but RKE2 nodes join on 9345');
  return { server, token };
}
