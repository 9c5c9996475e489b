import { readFileSync } from 'node:fs';
import { podFragment, type SpeedSettings, TEST_DEFAULTS } from '../../contracts/acceptance.js';
import { type Container, type DaemonSet, DaemonSets, type Node, type Pod, type PodSpec } from '../../kube/objects.js';
import { type Census, takeCensus } from '../cluster/gpus/census.js';
import { allocatableOf, rdmaResourcesOf } from '../cluster/gpus/health/nics.js';
import { labelledNumber } from '../cluster/gpus/inventory.js';
import { isPlugin, isPluginOf } from '../cluster/gpus/plugins.js';
import { CLAIM, pinnedTo, targetOn, usesMig } from '../cluster/gpus/test-target.js';
import { NVIDIA } from '../cluster/gpus/vendors/index.js';
import { podSpecOf, runsOn } from '../cluster/workloads/daemon-sets.js';
import type { Attempt } from '../ops/activity.js';
import { TaskPods } from '../ops/task-pods.js';

const MASTER_PORT = '29500';
/** A plugin that shares NICs offers dozens of units, and one unit gives a pod all the NICs. */
const MOST_NICS = 32;
const SHARED_MEMORY = '/dev/shm';

/** A pod's place in its team. Rank 1 needs the address of rank 0. */
export interface Rank {
  size: number;
  master?: string | undefined;
}

function envOf({ size, master }: Rank): NonNullable<Container['env']> {
  return [
    { name: 'NNODES', value: String(size) },
    { name: 'NODE_RANK', value: master ? '1' : '0' },
    {
      name: 'MASTER_ADDR',
      ...(master ? { value: master } : { valueFrom: { fieldRef: { fieldPath: 'status.podIP' } } }),
    },
    { name: 'MASTER_PORT', value: MASTER_PORT },
  ];
}

export const hasPartner = ({ spec }: Pod) =>
  spec?.containers[0]?.env?.find(({ name }) => name === 'NNODES')?.value === '2';

/** Makes the test pods of one step. */
export class TestPods {
  readonly tasks: TaskPods;
  private readonly image: string;
  private readonly script: string | undefined;

  private constructor(
    attempt: Attempt,
    private readonly test: NonNullable<SpeedSettings['test']>,
    readonly census: Census,
    private readonly plugins: DaemonSet[],
  ) {
    this.tasks = new TaskPods(attempt, test.namespace ?? TEST_DEFAULTS.namespace);
    this.image = test.image ?? TEST_DEFAULTS.image;
    const isBuiltIn = !test.command && /(^|\/)pytorch([:@][^/]*)?$/.test(this.image);
    this.script = isBuiltIn ? readFileSync(new URL('speed-test.py', import.meta.url), 'utf8') : undefined;
  }

  static async of(attempt: Attempt, { test = {} }: SpeedSettings): Promise<TestPods> {
    const [census, plugins] = await Promise.all([
      takeCensus(attempt),
      attempt.kube.list({ kind: DaemonSets, keep: isPlugin }),
    ]);
    return new TestPods(attempt, test, census, plugins);
  }

  get isBuiltIn(): boolean {
    return this.script !== undefined;
  }

  /** Why this test says nothing of such a node. */
  whyNotFor(node: Node): string | undefined {
    if (this.isBuiltIn && (usesMig(node) || labelledNumber(node, 'replicas') > 1))
      return 'the built-in test needs whole GPUs, and these are split or shared';
    const isOther = !this.test.image && targetOn(node, this.census).vendor !== NVIDIA;
    return isOther ? "the default image is for NVIDIA's GPUs. Give test.image" : undefined;
  }

  /** It takes all the GPUs, and so can never run beside a job. */
  manifest(name: string, node: Node, rank: Rank): Pod {
    const { metadata, containers, ...fragment } = podFragment.parse(this.test.pod ?? {});
    const given = { ...fragment } as Partial<PodSpec>;
    const main = (containers?.[0] ?? {}) as Partial<Container>;
    const { vendor, resource, deviceClass, count } = targetOn(node, this.census);
    const plugin = resource ? this.plugins.find((one) => isPluginOf(vendor, one) && runsOn(one, node)) : undefined;
    const nics = this.nicsFor(node, main);
    const hasOwnMemory = main.volumeMounts?.some(({ mountPath }) => mountPath === SHARED_MEMORY);
    const memory = hasOwnMemory ? [] : [{ name: 'slipway-shm' }];
    const container: Container = {
      name: 'test',
      // RDMA pins memory.
      securityContext: Object.keys(nics).length > 0 ? { capabilities: { add: ['IPC_LOCK'] } } : undefined,
      ...main,
      image: this.image,
      command: this.test.command ?? (this.script ? ['python', '-c', this.script] : main.command),
      env: [...envOf(rank), ...(main.env ?? [])],
      volumeMounts: [...(main.volumeMounts ?? []), ...memory.map((one) => ({ ...one, mountPath: SHARED_MEMORY }))],
      resources: {
        ...main.resources,
        limits: { ...nics, ...main.resources?.limits, ...(resource && { [resource]: String(count) }) },
        claims: [...(main.resources?.claims ?? []), ...(deviceClass ? [{ name: CLAIM }] : [])],
      },
    };
    const claims = deviceClass ? [{ name: CLAIM, resourceClaimTemplateName: name }] : [];
    const spec: PodSpec = {
      runtimeClassName: plugin && podSpecOf(plugin).runtimeClassName,
      ...given,
      restartPolicy: 'Never',
      affinity: pinnedTo(node),
      tolerations: [{ operator: 'Exists' }],
      containers: [container],
      volumes: [...(given.volumes ?? []), ...memory.map((one) => ({ ...one, emptyDir: { medium: 'Memory' } }))],
      resourceClaims: [...(given.resourceClaims ?? []), ...claims],
    };
    const pod = this.tasks.manifest(name, spec);
    return { ...pod, metadata: { ...pod.metadata, ...metadata } };
  }

  private nicsFor(node: Node, { resources }: Partial<Container>): Record<string, string> {
    const [name, second] = rdmaResourcesOf(node);
    if (!this.isBuiltIn || !name || second || resources?.claims) return {};
    const count = allocatableOf(node, name);
    return { [name]: String(count > MOST_NICS ? 1 : count) };
  }
}
