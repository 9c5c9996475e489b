import { dirname } from 'node:path/posix';
import { z } from 'zod';
import { parseJson, parseJsonValue } from '../../../common/json.js';
import { Failure } from '../../../contracts/failures.js';
import { clip, few } from '../../../contracts/text.js';
import type { ExecResult } from '../../../kube/exec.js';
import { type Container, fullName, nameOf, type Node, type Pod, Pods } from '../../../kube/objects.js';
import type { KubeReader } from '../../../kube/reader.js';
import type { KubeWriter } from '../../../kube/writer.js';

export const etcdPodsQuery = {
  kind: Pods,
  namespace: 'kube-system',
  labelSelector: 'component=etcd,tier=control-plane',
};

/** Runs a program in a container: the reader's `inspect`, or the writer's `exec`. */
type Exec = KubeReader['inspect'];

export interface Member {
  /** In hex. An id has 64 bits, which a JavaScript number would round. */
  id: string;
  name: string;
  peerHosts: string[];
  isLearner: boolean;
  isHealthy: boolean;
}

const urls = z.array(z.string()).default([]);
const memberList = z.object({
  members: z.array(
    z.object({
      ID: z.string(),
      name: z.string().default(''),
      peerURLs: urls,
      clientURLs: urls,
      isLearner: z.boolean().default(false),
    }),
  ),
});
const healthList = z.array(z.object({ endpoint: z.string(), health: z.boolean() }));

export function parseMembers(json: string) {
  const members = memberList.safeParse(parseJson(json.replace(/("ID":\s*)(\d+)/g, '$1"$2"'))).data?.members;
  return members?.map(({ ID, name, peerURLs, clientURLs, isLearner }) => {
    const peerHosts = peerURLs
      .filter((url) => URL.canParse(url))
      .map((url) => new URL(url).hostname.replace(/^\[|\]$/g, ''));
    return { id: BigInt(ID).toString(16), name, peerHosts, clientURLs, isLearner };
  });
}

/** kubeadm's etcd, reached by running etcdctl inside one of its pods. The keys never leave that node. */
export class Etcd {
  readonly node: string;
  readonly image: string;
  readonly pkiDir: string;
  private readonly container: Container;
  private readonly endpoint: string;

  constructor(private readonly pod: Pod) {
    this.node = pod.spec?.nodeName ?? '';
    this.container = pod.spec?.containers[0] ?? { name: 'etcd' };
    this.image = this.container.image ?? '';
    const words = [...(this.container.command ?? []), ...(this.container.args ?? [])];
    const flag = (name: string) => words.find((word) => word.startsWith(`--${name}=`))?.slice(name.length + 3);
    this.pkiDir = dirname(flag('trusted-ca-file') ?? '/etc/kubernetes/pki/etcd/ca.crt');
    this.endpoint = flag('advertise-client-urls')?.split(',')[0] ?? 'https://127.0.0.1:2379';
  }

  command(words: readonly string[], endpoints = [this.endpoint]): string[] {
    const files = { cacert: 'ca.crt', cert: 'healthcheck-client.crt', key: 'healthcheck-client.key' };
    const credentials = Object.entries(files).map(([flag, file]) => `--${flag}=${this.pkiDir}/${file}`);
    return ['etcdctl', `--endpoints=${endpoints.join(',')}`, ...credentials, ...words];
  }

  private async listMembers(exec: Exec) {
    const output = await this.run(exec, ['member', 'list', '--write-out=json']);
    const members = output.exitCode === 0 ? parseMembers(output.stdout) : undefined;
    if (!members?.length) throw this.failure('list its members', output);
    return members;
  }

  /** etcd 3.4 lists its members even without a quorum. A health check is a read through the leader, so it needs one. */
  async survey(kube: KubeReader): Promise<Member[]> {
    const exec: Exec = (...call) => kube.inspect(...call);
    const members = await this.listMembers(exec);
    const endpoints = members.flatMap(({ clientURLs }) => clientURLs);
    const output = await this.run(
      exec,
      ['endpoint', 'health', '--write-out=json', '--dial-timeout=2s', '--command-timeout=3s'],
      endpoints,
    );
    const checks = healthList.safeParse(parseJsonValue(output.stdout)).data;
    if (!checks) throw this.failure("check its members' health", output);
    return members.map(({ clientURLs, ...member }) => ({
      ...member,
      isHealthy: checks.some(({ endpoint, health }) => health && clientURLs.includes(endpoint)),
    }));
  }

  /** "Not found" is also the response to a wrong id, so only a new list proves a removal. */
  async remove(client: KubeWriter, id: string): Promise<void> {
    const exec: Exec = (...call) => client.exec(...call);
    const output = await this.run(exec, ['member', 'remove', id]);
    const members = await this.listMembers(exec);
    if (members.some((member) => member.id === id)) throw this.failure(`remove the member ${id}`, output);
  }

  private run(exec: Exec, words: string[], endpoints?: string[]): Promise<ExecResult> {
    return exec(this.pod.metadata, this.container.name, this.command(words, endpoints));
  }

  private failure(action: string, { stderr, exitCode }: ExecResult): Failure {
    const said = clip(stderr.trim().split('\n').at(-1) || `exit code ${exitCode}`, 300);
    return new Failure(
      'Unhealthy',
      'EtcdRefused',
      `etcd in ${fullName(this.pod.metadata)} did not ${action}: ${said}`,
      { retry: 'untilDeadline' },
    );
  }
}

/** The node's member, by its name or any of its addresses. An address may have passed to another node since. */
export function findMember(
  members: readonly Member[],
  name: string,
  addresses: readonly string[],
  others: readonly Node[],
): Member | undefined {
  const matches = members.filter(
    (member) => member.name === name || member.peerHosts.some((host) => addresses.includes(host)),
  );
  const [member, ...more] = matches;
  const isAnothers = member && member.name !== name && others.some((other) => nameOf(other) === member.name);
  if (more.length === 0 && !isAnothers) return member;
  const found = few(matches.map(({ name, id }) => `${name || 'unnamed'} (${id})`));
  throw new Failure(
    'Unsafe',
    'AmbiguousMember',
    `The name and addresses of ${name} match the etcd members ${found}. Remove the right member with etcdctl`,
  );
}
