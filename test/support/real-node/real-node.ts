import { execFileSync, spawn, spawnSync } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import {
  mkdirSync,
  mkdtempSync,
  openSync,
  readFileSync,
  readlinkSync,
  renameSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { isNodeReady } from '../../../src/kube/objects.js';
import { findProgram } from '../../../src/programs/find.js';
import { launch, until } from '../processes.js';
import { PAUSE } from './images.js';
import { unitsOf } from './units.js';

const INIT = fileURLToPath(new URL('init.sh', import.meta.url));
export const BRIDGE = process.env.SLIPWAY_TEST_BRIDGE;

const namespaceOf = (pid, kind) => readlinkSync(`/proc/${pid}/ns/${kind}`);
// Test files share the bridge, so each has a range of addresses of its own.
let nextHost = 10 * (1 + Number(process.env.VITEST_WORKER_ID ?? 0));

const cgroupRoot = () =>
  execFileSync('findmnt', ['--types=cgroup2', '--first-only', '--noheadings', '--output=TARGET'], {
    encoding: 'utf8',
  }).trim();
/** It fails while any process is left there. */
const removeCgroup = (path) => spawnSync('find', [path, '-depth', '-type', 'd', '-delete']).status === 0;

function containerdConfig({ noHandler, registry }) {
  const cri = 'plugins."io.containerd.grpc.v1.cri"';
  const runtime = (name) => `[${cri}.containerd.runtimes.${name}]\nruntime_type = "io.containerd.runc.v2"`;
  return `version = 2
[${cri}]
sandbox_image = "${PAUSE}"
disable_cgroup = true
disable_apparmor = true
restrict_oom_score_adj = true
[${cri}.cni]
bin_dir = "/usr/lib/cni"
[${cri}.containerd]
snapshotter = "native"
${['runc', ...(noHandler ? [] : ['nvidia'])].map(runtime).join('\n')}
${registry ? `[${cri}.registry.mirrors."${registry}"]\nendpoint = ["http://${registry}"]` : ''}
`;
}

function kubeletConfig(stack, taints, hasGpus) {
  return {
    apiVersion: 'kubelet.config.k8s.io/v1beta1',
    kind: 'KubeletConfiguration',
    featureGates: { KubeletInUserNamespace: true, KubeletCrashLoopBackOffMax: true },
    crashLoopBackOff: { maxContainerRestartPeriod: stack.plane.longestBackOff },
    authentication: { x509: { clientCAFile: stack.plane.pki('ca.crt') }, webhook: { enabled: false } },
    authorization: { mode: 'AlwaysAllow' },
    cgroupsPerQOS: false,
    enforceNodeAllocatable: [],
    localStorageCapacityIsolation: false,
    makeIPTablesUtilChains: false,
    failSwapOn: false,
    evictionHard: { 'memory.available': '1Mi' },
    imageGCHighThresholdPercent: 100,
    fileCheckFrequency: '2s',
    staticPodPath: '/etc/kubernetes/manifests',
    clusterDNS: ['127.0.0.1'],
    // A short period would hide a stale count of GPUs.
    nodeStatusUpdateFrequency: hasGpus ? undefined : '2s',
    nodeLeaseDurationSeconds: 8,
    registerWithTaints: taints,
  };
}

/** A real systemd, kubelet, containerd and runc in private namespaces, joined to the stack's control plane. */
export class RealNode {
  address = BRIDGE?.replace(/\d+$/, String(nextHost++));

  /** `version` is the one that its kubelet reports. `etc` holds files for the node's /etc, and `programs` those on its PATH. `machine` tells the stand-in device plugin what it finds. */
  async start(
    stack,
    name,
    {
      archives,
      labels = {},
      taints = [],
      machine = { gpus: 0 },
      etc = {},
      programs = {},
      version = 'false',
      ...runtime
    },
  ) {
    if (!BRIDGE) throw new Error('Real nodes run only in a private network: use "npm run test:system"');
    Object.assign(this, { stack, name, dir: join(stack.dir, name) });
    const host = this.address.split('.').at(-1);
    const network = {
      type: 'ptp',
      ipam: { type: 'host-local', subnet: `10.201.${host}.0/24`, routes: [{ dst: '0.0.0.0/0' }] },
    };
    const nodeFiles = {
      'cni/net.d/10-pods.conflist': JSON.stringify({ cniVersion: '0.4.0', name: 'pods', plugins: [network] }),
      'kubernetes/kubelet.conf': readFileSync(stack.plane.kubeconfig),
      'resolv.conf': 'nameserver 127.0.0.1\n',
      ...etc,
    };
    const labelList = Object.entries(labels).map((pair) => pair.join('='));
    const units = unitsOf({ address: this.address, labels: labelList.join(), version });
    const files = {
      'outer-namespaces': ['user', 'mnt', 'net', 'pid', 'uts', 'ipc', 'cgroup']
        .map((kind) => namespaceOf('self', kind))
        .join('\n'),
      'containerd.toml': containerdConfig(runtime),
      'kubelet.json': JSON.stringify(kubeletConfig(stack, taints, machine.gpus > 0)),
      'machine.json': JSON.stringify(machine),
      images: archives.map((archive) => `${archive}\n`).join(''),
      ...Object.fromEntries(Object.entries(units).map(([unit, content]) => [`units/${unit}`, content])),
      ...Object.fromEntries(Object.entries(nodeFiles).map(([path, content]) => [`etc/${path}`, content])),
    };
    for (const [path, content] of Object.entries(files)) {
      mkdirSync(dirname(join(this.dir, path)), { recursive: true });
      writeFileSync(join(this.dir, path), content);
    }

    mkdirSync(join(this.dir, 'bin'));
    for (const [program, path] of Object.entries(programs)) symlinkSync(path, join(this.dir, 'bin', program));

    await this.powerOn();
    return this;
  }

  /** Boots with a new boot id and empty disks, and resolves when the kubelet has reported Ready under that id. */
  async powerOn() {
    const { stack, name } = this;
    const host = this.address.split('.').at(-1);
    const bootId = randomUUID();
    writeFileSync(join(this.dir, 'boot-id'), `${bootId}\n`);
    await this.#boot(await findProgram('kubelet'));
    const ip = (words) => execFileSync('ip', words.split(' '));
    // The last boot's link goes only when the kernel has freed its namespace.
    spawnSync('ip', ['link', 'delete', `node${host}`]);
    ip(`link add node${host} master nodes up type veth peer name eth0 netns ${this.child.pid}`);
    ip(`route replace 10.201.${host}.0/24 via ${this.address}`);
    ip(`neighbour flush ${this.address}`);
    const log = (file) => readFileSync(join(this.dir, file), { encoding: 'utf8', flag: 'a+' }).slice(-1500);
    const isReady = async () => {
      if ((this.child.exitCode ?? this.child.signalCode) !== null) throw new Error(`${name} ended: ${log('init.log')}`);
      const node = await stack.node(name).catch(() => undefined);
      if (node?.status.nodeInfo.bootID !== bootId) return false;
      return isNodeReady(node) && !node.spec.taints?.some(({ key }) => key.endsWith('not-ready'));
    };
    await until(isReady, () => `${name} to be Ready:\n${log('init.log')}\n${log('kubelet.log')}`, 90_000);
  }

  /** The user namespace comes first, since its id maps can only be written from outside. */
  async #boot(kubelet) {
    const rest =
      'read -r _ && exec setpriv --pdeathsig KILL unshare --mount --net --pid --uts --ipc --cgroup --fork --kill-child --mount-proc sh "$@"';
    const log = openSync(join(this.dir, 'init.log'), 'a');
    const args = ['--user', 'sh', '-c', rest, 'sh', INIT, this.dir, this.name, this.address, BRIDGE, kubelet];
    this.child = spawn('unshare', args, { stdio: ['pipe', log, log] });
    const cgroup = mkdtempSync(join(cgroupRoot(), 'slipway-test-'));
    writeFileSync(join(cgroup, 'cgroup.procs'), String(this.child.pid));
    this.exited = once(this.child, 'exit').then(() => until(() => removeCgroup(cgroup), `${this.name} to end`));
    const isPrivate = (kind) =>
      until(() => namespaceOf(this.child.pid, kind) !== namespaceOf('self', kind), `a ${kind} namespace`);
    await isPrivate('user');
    for (const map of ['uid_map', 'gid_map']) writeFileSync(`/proc/${this.child.pid}/${map}`, '0 0 65536');
    this.child.stdin.end('\n');
    await isPrivate('net');
  }

  /** A path on the node, as the test can reach it. */
  path(onNode) {
    return `/proc/${this.child.pid}/root${onNode}`;
  }

  read(onNode) {
    return readFileSync(this.path(onNode), 'utf8');
  }

  setMachine(machine) {
    const file = this.path('/var/lib/kubelet/device-plugins/machine.json');
    writeFileSync(`${file}.new`, JSON.stringify(machine));
    renameSync(`${file}.new`, file);
  }

  /** Only the plugin that runs now sees it. */
  raiseXid(xid) {
    const machine = JSON.parse(this.read('/var/lib/kubelet/device-plugins/machine.json'));
    this.setMachine({ ...machine, event: { id: randomUUID(), xid } });
  }

  /** Runs a program on the node. */
  launch(...command) {
    const { pid } = this.child;
    return launch('nsenter', [
      '--target',
      String(pid),
      '--user',
      '--mount',
      `--pid=/proc/${pid}/ns/pid_for_children`,
      ...command,
    ]);
  }

  async run(...command) {
    const { code, stdout, stderr } = await this.launch(...command).done;
    if (code !== 0) throw new Error(`${command.join(' ')} on ${this.name}: ${stderr}`);
    return stdout;
  }

  /** Waits until systemd has shut the node down for a reboot, and boots it. */
  async followReboot() {
    await this.exited;
    await this.powerOn();
  }

  /** Runs one of the test's own programs where it can reach the node's loopback. */
  launchInNetwork(command) {
    return launch('nsenter', ['--target', String(this.child.pid), '--net', ...command]);
  }

  killContainers() {
    const ctr = ['--address', this.path('/run/containerd/containerd.sock'), '--namespace', 'k8s.io', 'tasks'];
    for (const id of execFileSync('ctr', [...ctr, 'list', '--quiet'], { encoding: 'utf8' })
      .trim()
      .split('\n')) {
      spawnSync('ctr', [...ctr, 'kill', '--signal', 'KILL', id]);
    }
  }

  /** Pulls the plug. */
  async stop() {
    this.child?.kill('SIGKILL');
    await this.exited;
  }
}
