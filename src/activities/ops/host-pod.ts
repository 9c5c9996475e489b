import { readFile } from 'node:fs/promises';
import type { HostTaskOptions } from '../../contracts/disruption.js';
import { Failure, WITHDRAWN } from '../../contracts/failures.js';
import { type Container, Events, isReporting, type Node, Nodes, type Pod, type PodSpec } from '../../kube/objects.js';
import type { Waiting } from '../runtime/wait.js';
import type { Attempt } from './activity.js';
import { taskNamespace, TaskPods, unlessExists } from './task-pods.js';

/** What a pod gets of its host. */
export interface HostAccess {
  /** Part of the pod's name. */
  name: string;
  node: string;
  /** Host directories, mounted where they are on the host. */
  mounts: { path: string; writable?: true }[];
  /** Privileged, so that its script can run the node's own programs with `on_host`. */
  entersHost?: true;
  /** The node is empty, so a critical pod can push no other pod off it. */
  isDrained?: boolean;
  /** The kubelet sends SIGTERM after this long, and not at the step's deadline. */
  limitSeconds?: number;
  /** A program from another image, to run before the script. */
  first?: { image: string; command: string[] };
  /** The pod runs a user's program, which gets its image's user and may write to its own files. */
  forUser?: { image?: string | undefined; isPrivileged: boolean; pullSecrets?: string[] | undefined };
}

/** A shell script, or a program of the pod's image with no script. */
export interface HostCommand {
  script: URL | undefined;
  args: readonly string[];
}

/** The kubelet would expand $(NAME) and halve $$. */
const literal = (words: readonly string[]) => words.map((word) => word.replaceAll('$', '$$$$'));

const CRITICAL = 'system-node-critical';

const CONFINED = {
  allowPrivilegeEscalation: false,
  capabilities: { drop: ['ALL'] },
  // Under SELinux, a container's usual type may not write to /etc/kubernetes.
  seLinuxOptions: { type: 'spc_t' },
};

/** The kubelet reports a container that never ran as terminated too, once its pod is deleted. */
export function hasStarted(pod: Pod | undefined): boolean {
  const states = (pod?.status?.containerStatuses ?? []).map(({ state }) => state);
  return states.some(
    (state) => state?.running ?? (state?.terminated && state.terminated.reason !== 'ContainerStatusUnknown'),
  );
}

/** A pod of this step, pinned to one node. */
export class HostPod {
  readonly name: string;

  private constructor(
    private readonly attempt: Attempt,
    private readonly access: HostAccess,
    private readonly image: string,
    readonly pods: TaskPods,
  ) {
    this.name = pods.nameFor(access.name, access.node);
  }

  static async of(attempt: Attempt, access: HostAccess, { namespace, image }: HostTaskOptions): Promise<HostPod> {
    return new HostPod(attempt, access, image, new TaskPods(attempt, await taskNamespace(attempt, namespace)));
  }

  /** The pod, its events and its node. */
  get queries() {
    return {
      pods: { ...this.pods.query, fieldSelector: `metadata.name=${this.name}` },
      events: { kind: Events, namespace: this.pods.namespace, fieldSelector: `involvedObject.name=${this.name}` },
      nodes: { kind: Nodes, fieldSelector: `metadata.name=${this.access.node}` },
    };
  }

  /** Values reach a script only as its arguments. */
  async commandFor({ script, args }: HostCommand): Promise<string[]> {
    if (!script) return [...args];
    const parts = [...(this.access.entersHost ? [new URL('on-host.sh', import.meta.url)] : []), script];
    const texts = await Promise.all(parts.map((part) => readFile(part, 'utf8')));
    return ['sh', '-c', texts.join('\n'), this.access.name, ...args];
  }

  /** Creates the pod through `create`, which says what kind of write that is. */
  async start(command: string[], create: (pod: Pod) => Promise<unknown>, { mustFinish = false } = {}): Promise<void> {
    const spec = { ...this.spec(command), priorityClassName: await this.priorityClass() };
    try {
      await unlessExists(
        create(this.pods.manifest(this.name, spec, { mustFinish, keepsLog: Boolean(this.access.forUser) })),
      );
    } catch (error) {
      if (!(error instanceof Failure) || !error.message.includes('violates PodSecurity')) throw error;
      const message = `Pod Security forbids host tasks in the namespace ${this.pods.namespace}. Label it pod-security.kubernetes.io/enforce=privileged, or set hostTask.namespace`;
      throw new Failure('AccessDenied', 'PodSecurityDenied', message);
    }
  }

  /** Without waiting for its kubelet. */
  async discard(pod: Pod): Promise<void> {
    await this.attempt.writer.deleteTaskPod(pod, { gracePeriodSeconds: 0 });
  }

  async discardAll(): Promise<void> {
    for (const pod of await this.attempt.kube.list(this.queries.pods)) await this.discard(pod);
  }

  /**
   * Takes the task back if its run is no longer wanted, and throws when its pod is gone. Only the kubelet knows whether
   * the pod has started, so the pod goes with its consent. Returns what to wait for, or nothing if the task goes on.
   */
  async withdrawIfUnwanted(
    pod: Pod | undefined,
    state: { isWithdrawn?: boolean | undefined },
  ): Promise<Waiting | undefined> {
    const { attempt, access } = this;
    state.isWithdrawn = !hasStarted(pod) && (state.isWithdrawn === true || (await attempt.ancestry.isUnwanted()));
    if (!state.isWithdrawn) return undefined;
    await attempt.checkpoint();
    // The watch may not show a new pod yet.
    const pods = await attempt.kube.list(this.queries.pods);
    if (!pod && pods.length === 0)
      throw new Failure(
        'Conflict',
        WITHDRAWN,
        `The task ${access.name} on ${access.node} was withdrawn before it started`,
      );
    await this.pods.remove(pods.filter((live) => !hasStarted(live)));
    return {
      waitReason: 'Deletion',
      waitingFor: `the pod of the task ${access.name} on ${access.node} to be withdrawn`,
    };
  }

  /** A pod on a dead node would neither end nor go. */
  async requireLiveNode(pod: Pod, node: Node | undefined): Promise<void> {
    if (node && isReporting(node)) return;
    await this.discard(pod);
    const { name, node: nodeName } = this.access;
    const message = `The kubelet of ${nodeName} stopped reporting during the task ${name}. Bring the node back, or purge it`;
    throw new Failure('Unhealthy', 'NodeDown', message);
  }

  failed(why: string): Failure {
    return new Failure(
      'Unhealthy',
      'HostTaskFailed',
      `The task ${this.access.name} failed on ${this.access.node}: ${why}`,
    );
  }

  /**
   * Under pressure, a kubelet admits only critical pods. But a critical pod pushes another off a node that is full, and
   * some clusters allow it only in kube-system.
   */
  private async priorityClass(): Promise<string | undefined> {
    if (this.access.isDrained && this.pods.namespace === 'kube-system') return CRITICAL;
    const [node] = await this.attempt.kube.list(this.queries.nodes);
    const isPressed = node?.status?.conditions?.some(
      ({ type, status }) => /^(Disk|PID)Pressure$/.test(type) && status === 'True',
    );
    return isPressed ? CRITICAL : undefined;
  }

  private spec(command: string[]): PodSpec {
    const { node, entersHost, first, forUser, limitSeconds } = this.access;
    const rights = entersHost || forUser?.isPrivileged ? { privileged: true, runAsUser: 0 } : undefined;
    const mounts = [...new Map(this.access.mounts.map((mount) => [mount.path, mount])).values()];
    const container = (own: { name: string; image: string; command: string[] }): Container => ({
      ...own,
      command: literal(own.command),
      imagePullPolicy: 'IfNotPresent',
      terminationMessagePolicy: forUser ? 'File' : 'FallbackToLogsOnError',
      volumeMounts: mounts.map(({ path, writable }, index) => ({
        name: `host-${index}`,
        mountPath: path,
        readOnly: !writable,
      })),
      securityContext: forUser ? rights : { runAsUser: 0, readOnlyRootFilesystem: true, ...(rights ?? CONFINED) },
    });
    return {
      ...(limitSeconds && { activeDeadlineSeconds: limitSeconds, terminationGracePeriodSeconds: 60 }),
      nodeName: node,
      // So that it also runs where the pod network is down.
      hostNetwork: true,
      hostPID: entersHost,
      tolerations: [{ operator: 'Exists' }],
      initContainers: first && [container({ name: 'first', ...first })],
      containers: [container({ name: 'task', image: forUser?.image ?? this.image, command })],
      imagePullSecrets: forUser?.pullSecrets?.map((name) => ({ name })),
      volumes: mounts.map(({ path, writable }, index) => ({
        name: `host-${index}`,
        hostPath: { path, type: writable ? 'DirectoryOrCreate' : 'Directory' },
      })),
    };
  }
}
