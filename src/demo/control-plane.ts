import { execFile } from 'node:child_process';
import { mkdir, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { loadKubeconfigFiles, toKubeconfig } from '../credentials/kubeconfig-files.js';
import { ANY_PATH } from '../credentials/policy.js';
import { connect } from '../kube/access.js';
import { defineKind } from '../kube/objects.js';
import { KubeReader } from '../kube/reader.js';
import type { Session } from '../kube/session.js';
import { Daemon, freePort } from '../programs/daemon.js';
import { findProgram } from '../programs/find.js';
import { KUBERNETES_VERSION, type Program } from '../programs/pins.js';

const ServiceAccounts = defineKind('v1', 'ServiceAccount');

type Flags = Record<string, string | number | boolean>;

export interface ControlPlaneOptions {
  dir: string;
  /** Where the API server listens. */
  host?: string;
  apiServerFlags?: Flags;
  controllerFlags?: Flags;
}

/** Certificates and an administrator's kubeconfig, made by kubeadm. It contacts nothing. */
async function createPki(dir: string, host: string): Promise<void> {
  const apiVersion = 'kubeadm.k8s.io/v1beta4';
  // kubeadm refuses to advertise loopback, so it gets an address that is reserved for examples.
  const init = {
    localAPIEndpoint: { advertiseAddress: '192.0.2.1' },
    nodeRegistration: { name: 'control-plane', criSocket: 'unix:///none' },
  };
  const cluster = {
    kubernetesVersion: `v${KUBERNETES_VERSION}`,
    certificatesDir: join(dir, 'pki'),
    encryptionAlgorithm: 'ECDSA-P256',
    apiServer: { certSANs: [...new Set(['127.0.0.1', host])] },
  };
  const documents = [
    { apiVersion, kind: 'InitConfiguration', ...init },
    { apiVersion, kind: 'ClusterConfiguration', ...cluster },
  ];
  const config = join(dir, 'kubeadm.yaml');
  await writeFile(config, documents.map((document) => JSON.stringify(document)).join('\n---\n'));
  const kubeadm = await findProgram('kubeadm');
  const phase = (...args: string[]) => promisify(execFile)(kubeadm, ['init', 'phase', ...args, '--config', config]);
  await phase('certs', 'all');
  await phase('kubeconfig', 'super-admin', '--kubeconfig-dir', dir);
}

/** A real etcd, API server, controller manager and scheduler, with all their files in one directory. */
export class ControlPlane {
  readonly kubeconfig: string;
  readonly session: Session;
  private readonly kube: KubeReader;
  private readonly closing = new AbortController();
  private readonly daemons = new Map<Program, Daemon>();

  private constructor(
    private readonly options: ControlPlaneOptions,
    readonly host: string,
    readonly port: number,
    private readonly etcdPorts: [client: number, peer: number],
  ) {
    this.kubeconfig = join(options.dir, 'kubeconfig');
    this.session = connect({ kubeconfig: this.kubeconfig }, ANY_PATH, this.closing.signal);
    this.kube = new KubeReader(this.session);
  }

  /** Writes the certificates and the kubeconfig, and starts nothing yet. */
  static async prepare(options: ControlPlaneOptions): Promise<ControlPlane> {
    const { dir, host = '127.0.0.1' } = options;
    const plane = new ControlPlane(options, host, await freePort(), [await freePort(), await freePort()]);
    await mkdir(dir, { recursive: true, mode: 0o700 });
    await createPki(dir, host);
    const admin = await loadKubeconfigFiles(join(dir, 'super-admin.conf'), undefined, ANY_PATH);
    const cluster = { ...admin.cluster, server: `https://${host}:${plane.port}` };
    await writeFile(plane.kubeconfig, toKubeconfig({ ...admin, context: 'local', cluster }), { mode: 0o600 });
    return plane;
  }

  pki(file: string): string {
    return join(this.options.dir, 'pki', file);
  }

  async start(): Promise<void> {
    await this.startEtcd();
    await this.startApiServer();
    // The stock limits of 20 and 50 requests a second would set the pace of everything here.
    const common = {
      kubeconfig: this.kubeconfig,
      'leader-elect': false,
      'secure-port': 0,
      'kube-api-qps': 500,
      'kube-api-burst': 500,
    };
    await this.run('kube-scheduler', common);
    const controllers = await this.run('kube-controller-manager', {
      ...common,
      'service-account-private-key-file': this.pki('sa.key'),
      'root-ca-file': this.pki('ca.crt'),
      'flex-volume-plugin-dir': join(this.options.dir, 'volume-plugins'),
      ...this.options.controllerFlags,
    });
    await controllers.until(() => this.kube.find(ServiceAccounts, { namespace: 'kube-system', name: 'default' }));
  }

  async startEtcd(): Promise<void> {
    const [client = '', peer = ''] = this.etcdPorts.map((port) => `http://127.0.0.1:${port}`);
    const etcd = await this.run('etcd', {
      'data-dir': join(this.options.dir, 'etcd'),
      'listen-client-urls': client,
      'advertise-client-urls': client,
      'listen-peer-urls': peer,
      'initial-advertise-peer-urls': peer,
      'initial-cluster': `default=${peer}`,
      'unsafe-no-fsync': true,
    });
    await etcd.until(async () => (await (await fetch(`${client}/health`)).text()).includes('true'));
  }

  async startApiServer(): Promise<void> {
    const server = await this.run('kube-apiserver', {
      'etcd-servers': `http://127.0.0.1:${this.etcdPorts[0]}`,
      'bind-address': this.host,
      'advertise-address': this.host,
      'secure-port': this.port,
      'endpoint-reconciler-type': 'none',
      'service-cluster-ip-range': '10.96.0.0/16',
      'authorization-mode': 'Node,RBAC',
      'allow-privileged': true,
      'client-ca-file': this.pki('ca.crt'),
      'tls-cert-file': this.pki('apiserver.crt'),
      'tls-private-key-file': this.pki('apiserver.key'),
      'kubelet-client-certificate': this.pki('apiserver-kubelet-client.crt'),
      'kubelet-client-key': this.pki('apiserver-kubelet-client.key'),
      'kubelet-preferred-address-types': 'InternalIP',
      'service-account-issuer': 'https://kubernetes.default.svc',
      'service-account-key-file': this.pki('sa.pub'),
      'service-account-signing-key-file': this.pki('sa.key'),
      ...this.options.apiServerFlags,
    });
    await server.until(() => this.kube.text({ path: '/readyz', action: 'start', timeoutMs: 2000 }));
  }

  /** Kills one component, as a crash would. */
  async kill(program: Program): Promise<void> {
    await this.daemons.get(program)?.stop();
  }

  async stop(): Promise<void> {
    this.closing.abort();
    await Promise.all([...this.daemons.values()].map((daemon) => daemon.stop()));
  }

  private async run(program: Program, flags: Flags): Promise<Daemon> {
    const path = await findProgram(program);
    this.closing.signal.throwIfAborted();
    const args = Object.entries(flags).map(([name, value]) => `--${name}=${value}`);
    const daemon = new Daemon(path, args, join(this.options.dir, `${program}.log`));
    this.daemons.set(program, daemon);
    return daemon;
  }
}
