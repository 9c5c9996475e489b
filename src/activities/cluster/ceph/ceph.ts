import { z } from 'zod';
import { parseJsonValue } from '../../../common/json.js';
import { Failure } from '../../../contracts/failures.js';
import type { Rook } from '../../../contracts/storage.js';
import { clip } from '../../../contracts/text.js';
import type { ExecResult } from '../../../kube/exec.js';
import { fullName, isPodReady, type Pod, Pods } from '../../../kube/objects.js';
import type { KubeReader } from '../../../kube/reader.js';
import type { KubeWriter } from '../../../kube/writer.js';

const TOOLBOX = 'rook-ceph-tools';
const CEPH = ['ceph', '--connect-timeout', '10', '--format', 'json'];
/** EACCES and EINVAL. */
const FINAL_EXIT_CODES = [13, 22];

const treeNode = z.object({
  id: z.int(),
  name: z.string(),
  type: z.string(),
  children: z.array(z.int()).default([]),
  device_class: z.string().optional(),
  /** Of an OSD. One that is out has a weight of 0. */
  status: z.string().optional(),
  reweight: z.number().optional(),
});

const osdTree = z.object({ nodes: z.array(treeNode) });

const osdMap = z.object({
  osds: z.array(z.object({ osd: z.int(), uuid: z.string(), up: z.number(), in: z.number() })),
  pools: z.array(
    z.object({
      pool: z.int(),
      pool_name: z.string(),
      type: z.int(),
      size: z.int(),
      min_size: z.int(),
      crush_rule: z.int(),
    }),
  ),
});

export type TreeNode = z.infer<typeof treeNode>;
export type OsdMap = z.infer<typeof osdMap>;

/** Ceph's own JSON may hold `inf` and `nan`, which are no JSON. */
export function parseCephJson(text: string): unknown {
  return parseJsonValue(
    text.replace(/"(?:[^"\\]|\\.)*"|-?\b(?:inf|nan)\b/g, (token) => (token.startsWith('"') ? token : 'null')),
  );
}

export const lastWords = ({ stderr, exitCode }: ExecResult) =>
  clip(stderr.trim().split('\n').at(-1) || `exit code ${exitCode}`, 300);

function outputOf(words: string[], result: ExecResult): string {
  if (result.exitCode === 0) return result.stdout;
  const retry = FINAL_EXIT_CODES.includes(result.exitCode) ? 'never' : 'untilDeadline';
  throw new Failure('Unhealthy', 'CephRefused', `"ceph ${words.join(' ')}" failed: ${lastWords(result)}`, { retry });
}

export const lacksToolbox = (error: unknown) => error instanceof Failure && error.reason.includes('Toolbox');

/** Ceph's command line, in a Ready toolbox pod. */
export class Ceph {
  private readonly container: string;

  private constructor(
    private readonly kube: KubeReader,
    private readonly pod: Pod,
  ) {
    const containers = pod.spec?.containers ?? [];
    this.container = (containers.find(({ name }) => name === TOOLBOX) ?? containers[0])?.name ?? TOOLBOX;
  }

  /** One that is not Ready may yet be, so that failure lasts until the deadline. */
  static async open(kube: KubeReader, { namespace }: Rook): Promise<Ceph> {
    const pods = await kube.list({
      kind: Pods,
      namespace,
      labelSelector: `app in (${TOOLBOX},${TOOLBOX}-operator-image)`,
    });
    const ready = pods.find(isPodReady);
    if (ready) return new Ceph(kube, ready);
    const [other] = pods;
    if (other)
      throw new Failure('Unhealthy', 'ToolboxNotReady', `The toolbox pod ${fullName(other.metadata)} is not Ready`, {
        retry: 'untilDeadline',
      });
    const message = `Ceph's commands need Rook's toolbox, and the namespace ${namespace} has no pod app=${TOOLBOX}. Start it with toolbox.enabled=true in the rook-ceph-cluster chart, or apply Rook's deploy/examples/toolbox.yaml`;
    throw new Failure('NotFound', 'NoToolbox', message);
  }

  /** Runs a command that only reads, whatever its exit code. */
  ask(...words: string[]): Promise<ExecResult> {
    return this.kube.inspect(this.pod.metadata, this.container, [...CEPH, ...words]);
  }

  async change(client: KubeWriter, ...words: string[]): Promise<void> {
    outputOf(words, await client.exec(this.pod.metadata, this.container, [...CEPH, ...words]));
  }

  async read<Schema extends z.ZodType>(schema: Schema, ...words: string[]): Promise<z.output<Schema>> {
    const parsed = schema.safeParse(parseCephJson(outputOf(words, await this.ask(...words))));
    if (parsed.success) return parsed.data;
    throw new Failure(
      'Unsupported',
      'CephAnswer',
      `"ceph ${words.join(' ')}" did not print the JSON that Slipway expects`,
      { retry: 'briefly' },
    );
  }

  async tree(): Promise<TreeNode[]> {
    return (await this.read(osdTree, 'osd', 'tree')).nodes;
  }

  map(): Promise<OsdMap> {
    return this.read(osdMap, 'osd', 'dump');
  }
}
