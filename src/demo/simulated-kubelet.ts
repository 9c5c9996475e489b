import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createServer, type Server } from 'node:https';
import type { AddressInfo } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import pMap from 'p-map';
import { canonical, groupBy } from '../contracts/text.js';
import { Informer } from '../kube/informer.js';
import {
  ConfigMaps,
  Events,
  fullName,
  isFinished,
  Leases,
  nameOf,
  Nodes,
  type Pod,
  Pods,
  type Taint,
} from '../kube/objects.js';
import { KubeReader } from '../kube/reader.js';
import { KubeWriter } from '../kube/writer.js';
import { KUBERNETES_VERSION } from '../programs/pins.js';
import type { ControlPlane } from './control-plane.js';
import {
  addressOf,
  ended,
  type Fate,
  fateOf,
  type Machine,
  missingConfig,
  timeOn,
  toPodStatus,
} from './simulated-pods.js';
import { isSpeedTest, linesOf, variableOf } from './simulated-speed.js';

const TICK_MS = 50;
const LEASE_MS = 10_000;

export interface SimulatedNode {
  name: string;
  labels?: Record<string, string>;
  taints?: Taint[];
  kubeletVersion?: string;
  /** Change it at any time. As on a real host, a pod that already runs does not notice. */
  machine: Machine;
}

interface Host extends SimulatedNode {
  isUp: boolean;
  devices: NonNullable<Fate['devices']>;
  /** When the kubelet will report its devices. */
  reportAt?: number | undefined;
  leaseAt: number;
  /** Since when a host that reboots is away. */
  downSince?: number | undefined;
}

/** Stands in for the kubelets and GPUs of some nodes. Everything else in the cluster is real. */
export class SimulatedKubelet {
  private readonly hosts = new Map<string, Host>();
  private readonly fates = new Map<
    string | undefined,
    { fate: Fate; startedAt: number; config?: string | undefined; stopAt?: number }
  >();
  private readonly stopping = new AbortController();
  private readonly pods: Informer<Pod>;
  private readonly logServer: Server;
  private readonly kube: KubeReader;
  private readonly writer: KubeWriter;
  private running: Promise<unknown> | undefined;

  private constructor(plane: ControlPlane) {
    this.kube = new KubeReader(plane.session);
    this.writer = new KubeWriter(plane.session);
    this.pods = new Informer(this.kube, { kind: Pods }, () => {});
    const tls = { cert: readFileSync(plane.pki('apiserver.crt')), key: readFileSync(plane.pki('apiserver.key')) };
    this.logServer = createServer(tls, (request, response) => {
      const { pathname, searchParams } = new URL(request.url ?? '', 'https://kubelet');
      const log = this.logOf(pathname)?.slice(-Number(searchParams.get('tailLines')));
      response.writeHead(log ? 200 : 500).end(log?.map((line) => `${line}\n`).join(''));
    });
  }

  static async start(plane: ControlPlane): Promise<SimulatedKubelet> {
    const kubelet = new SimulatedKubelet(plane);
    await once(kubelet.logServer.listen(0, '127.0.0.1'), 'listening');
    kubelet.running = Promise.all([kubelet.pods.run(kubelet.stopping.signal), kubelet.run()]);
    return kubelet;
  }

  async addNode(node: SimulatedNode): Promise<void> {
    const { name, labels, taints, kubeletVersion = `v${KUBERNETES_VERSION}` } = node;
    const bootID = (node.machine.bootId = randomUUID());
    const resources = { cpu: '64', memory: '512Gi', pods: '250' };
    const status = {
      capacity: resources,
      allocatable: resources,
      conditions: [readyCondition(true)],
      addresses: [{ type: 'InternalIP', address: '127.0.0.1' }],
      daemonEndpoints: { kubeletEndpoint: { Port: (this.logServer.address() as AddressInfo).port } },
      nodeInfo: {
        bootID,
        kernelVersion: (node.machine.kernel ??= '6.8.0-simulated'),
        kubeletVersion,
        osImage: 'simulated',
        containerRuntimeVersion: 'simulated',
      },
    };
    const standard = {
      'kubernetes.io/hostname': name,
      'kubernetes.io/os': 'linux',
      'kubernetes.io/arch': 'amd64',
      'slipway.dev/simulated': 'true',
    };
    const metadata = { name, labels: { ...standard, ...labels } };
    await this.writer.create(Nodes, { metadata, spec: { taints }, status: status as never });
    this.hosts.set(name, { ...node, isUp: true, devices: {}, leaseAt: Date.now() + LEASE_MS * Math.random() });
  }

  /** Plays a host that dies or returns. The verdict that the controller would reach after a minute is set at once. */
  async setUp(name: string, isUp: boolean): Promise<void> {
    Object.assign(this.hosts.get(name) ?? {}, { isUp });
    const lease = await this.kube.find(Leases, { namespace: 'kube-node-lease', name });
    if (lease) await this.writer.delete(Leases, lease);
    await this.writer.patch(Nodes, { name }, { status: { conditions: [readyCondition(isUp)] } }, 'status');
  }

  machineOf(name: string): Machine | undefined {
    return this.hosts.get(name)?.machine;
  }

  /** Has the running plugin of a node see an Xid on some GPUs. A plugin that starts later sees none. */
  raiseXid(name: string, xid: number, unhealthy = 1): void {
    const { machine } = this.hosts.get(name) as Host;
    for (const pod of this.pods.items.filter(({ spec }) => spec?.nodeName === name)) {
      const known = this.fates.get(pod.metadata.uid);
      if (known?.fate.devices) known.fate = fateOf(pod, { ...machine, xid, unhealthy }, known.config);
    }
  }

  /** Adds to the log of a pod that runs. */
  print({ metadata }: Pod, lines: string[]): void {
    this.fates.get(metadata.uid)?.fate.log?.push(...lines);
  }

  forgetNodes(): void {
    this.hosts.clear();
  }

  async stop(): Promise<void> {
    this.stopping.abort();
    this.logServer.close().closeAllConnections();
    await this.running;
  }

  private async run(): Promise<void> {
    while (!this.stopping.signal.aborted) {
      const podsByNode = groupBy(this.pods.items, (pod) => pod.spec?.nodeName ?? '');
      const hosts = [...this.hosts.values()].filter(({ isUp }) => isUp);
      // Like a real kubelet, it meets any failure by trying again.
      await pMap(hosts, (host) => this.sync(host, podsByNode.get(host.name) ?? []).catch(() => {}), { concurrency: 8 });
      await this.endSpeedTests();
      await sleep(TICK_MS);
    }
  }

  /** A test of a pair ends when both its pods run. */
  private async endSpeedTests(): Promise<void> {
    const running = this.pods.items.filter(
      (pod) => isSpeedTest(pod) && this.fates.get(pod.metadata.uid)?.fate.phase === 'Running',
    );
    const hostOf = (pod: Pod | undefined) => this.hosts.get(pod?.spec?.nodeName ?? '');
    const teams = [...groupBy(running, (pod) => variableOf(pod, 'MASTER_ADDR') ?? addressOf(pod)).values()];
    const ready = teams.filter((team) => team.every((pod) => variableOf(pod, 'NNODES') === String(team.length)));
    const ending = ready.filter((team) => team.every((pod) => hostOf(pod)?.isUp && !hostOf(pod)?.machine.hangsInTest));
    const endTeam = async (team: Pod[]) => {
      for (const [index, pod] of team.entries()) {
        const host = hostOf(pod);
        if (host)
          await this.report(host, pod, { ...ended(0), log: linesOf(host.machine, hostOf(team[1 - index])?.machine) });
      }
    };
    await pMap(ending, endTeam, { concurrency: 8 });
  }

  private async sync(host: Host, pods: Pod[]): Promise<void> {
    if (host.downSince)
      return Date.now() < host.downSince + (host.machine.bootMs ?? 0) ? undefined : this.boot(host, pods);
    for (const pod of pods) await (pod.metadata.deletionTimestamp ? this.stopPod(host, pod) : this.startPod(host, pod));
    await this.reportDevices(host, pods);
    if (Date.now() < host.leaseAt) return;
    host.leaseAt = Date.now() + LEASE_MS;
    const spec = {
      holderIdentity: host.name,
      leaseDurationSeconds: 40,
      renewTime: timeOn(host.machine).replace('Z', '000Z'),
    };
    await this.writer.apply(Leases, { metadata: { name: host.name, namespace: 'kube-node-lease' }, spec });
  }

  /** The node looks Ready all along. After the boot no device is healthy, and every pod that had not ended runs again. */
  private async boot(host: Host, pods: Pod[]): Promise<void> {
    const { name, machine } = host;
    const bootID = randomUUID();
    const allocatable = Object.fromEntries(Object.keys(host.devices).map((resource) => [resource, '0']));
    const kernelVersion = machine.afterBoot?.kernel ?? machine.kernel;
    const status = { nodeInfo: { bootID, kernelVersion }, conditions: [readyCondition(true)], allocatable };
    await this.writer.patch(Nodes, { name }, { status }, 'status');
    Object.assign(
      machine,
      { bootId: bootID, reboots: (machine.reboots ?? 0) + 1, requiresReboot: false },
      machine.afterBoot,
    );
    host.devices = withNoneHealthy(host.devices);
    for (const pod of pods) if (!isFinished(pod)) this.fates.delete(pod.metadata.uid);
    host.downSince = undefined;
  }

  private async startPod(host: Host, pod: Pod): Promise<void> {
    const { name, machine } = host;
    const { uid, namespace } = pod.metadata;
    const { fate: earlier, startedAt = 0 } = this.fates.get(uid) ?? {};
    if (Date.now() >= startedAt + (earlier?.runsForMs ?? Infinity)) return this.report(host, pod, ended(0));
    if (earlier?.loadsForMs && Date.now() >= startedAt + earlier.loadsForMs)
      return this.report(host, pod, { ...earlier, loadsForMs: undefined });
    if (earlier && !earlier.container.state?.waiting) return;

    const configName = pod.spec?.volumes?.find(({ configMap }) => configMap)?.configMap?.name;
    const config = configName ? await this.kube.find(ConfigMaps, { namespace, name: configName }) : undefined;
    const fate =
      configName && !config ? missingConfig(configName) : fateOf(pod, machine, config?.data?.['config.yaml']);
    if (canonical(fate) === canonical(earlier)) return;
    if (fate.event) {
      const involvedObject = { apiVersion: 'v1', kind: 'Pod', namespace, name: nameOf(pod), uid };
      const metadata = { namespace, name: `${nameOf(pod)}.${Date.now().toString(16)}` };
      const source = { component: 'kubelet', host: name };
      await this.writer.create(Events, {
        metadata,
        involvedObject,
        source,
        firstTimestamp: timeOn(machine),
        lastTimestamp: timeOn(machine),
        ...fate.event,
      });
    }
    await this.report(host, pod, fate, config?.data?.['config.yaml']);
    if (fate.isCommand) machine.commands = (machine.commands ?? 0) + 1;
    if (isSpeedTest(pod) && fate.phase === 'Running') machine.speedTests = (machine.speedTests ?? 0) + 1;
    if (fate.reboots) host.downSince = Date.now();
  }

  private async report({ machine }: Host, pod: Pod, fate: Fate, config?: string): Promise<void> {
    const { uid, namespace } = pod.metadata;
    this.fates.set(uid, { fate, config, startedAt: Date.now() });
    const patch = { metadata: { uid }, status: toPodStatus(pod, fate, machine) };
    await this.writer
      .patch(Pods, { namespace, name: nameOf(pod) }, patch, 'status')
      .catch(() => this.fates.delete(uid));
  }

  private async stopPod({ machine }: Host, pod: Pod): Promise<void> {
    const known = this.fates.get(pod.metadata.uid);
    if (known && Date.now() < (known.stopAt ??= Date.now() + (machine.stopDelayMs ?? 0))) return;
    this.fates.delete(pod.metadata.uid);
    if (pod.metadata.deletionGracePeriodSeconds !== 0) await this.writer.delete(Pods, pod, { gracePeriodSeconds: 0 });
  }

  /** A name whose plugin has stopped keeps its capacity, with nothing allocatable. */
  private async reportDevices(host: Host, pods: Pod[]): Promise<void> {
    const devices = withNoneHealthy(host.devices);
    // A plugin stops serving at its SIGTERM.
    for (const { metadata } of pods)
      if (!metadata.deletionTimestamp) Object.assign(devices, this.fates.get(metadata.uid)?.fate.devices);
    Object.assign(devices, host.machine.hostDevices);
    const isChanged = canonical(devices) !== canonical(host.devices);
    host.reportAt = isChanged ? (host.reportAt ?? Date.now() + (host.machine.reportDelayMs ?? 0)) : undefined;
    if (host.reportAt === undefined || Date.now() < host.reportAt) return;

    const column = (index: 0 | 1) =>
      Object.fromEntries(Object.entries(devices).map(([name, counts]) => [name, String(counts[index])]));
    await this.writer.patch(
      Nodes,
      { name: host.name },
      { status: { capacity: column(0), allocatable: column(1) } },
      'status',
    );
    host.devices = devices;
    host.reportAt = undefined;
  }

  private logOf(url: string): string[] | undefined {
    const pod = this.pods.items.find(({ metadata }) => url.startsWith(`/containerLogs/${fullName(metadata)}/`));
    const host = this.hosts.get(pod?.spec?.nodeName ?? '');
    const fate = host?.isUp && !host.machine.noLogs ? this.fates.get(pod?.metadata.uid)?.fate : undefined;
    return fate?.init && url.endsWith(`/${pod?.spec?.initContainers?.[0]?.name}`) ? [fate.init.output] : fate?.log;
  }
}

function withNoneHealthy(devices: Host['devices']): Host['devices'] {
  return Object.fromEntries(Object.entries(devices).map(([name, [capacity]]) => [name, [capacity, 0]]));
}

function readyCondition(isUp: boolean) {
  const now = new Date().toISOString();
  const verdict = isUp
    ? { status: 'True', reason: 'KubeletReady', message: 'kubelet is posting ready status' }
    : { status: 'Unknown', reason: 'NodeStatusUnknown', message: 'Kubelet stopped posting node status.' };
  return { type: 'Ready', ...verdict, lastHeartbeatTime: now, lastTransitionTime: now };
}
