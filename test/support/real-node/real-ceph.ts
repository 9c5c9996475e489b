import { execFile } from 'node:child_process';
import { randomBytes, randomUUID } from 'node:crypto';
import { mkdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { CephClusters } from '../../../src/activities/cluster/ceph/rook.js';
import { isPodReady, Pods } from '../../../src/kube/objects.js';
import { Daemon, freePort } from '../../../src/programs/daemon.js';
import { until } from '../processes.js';
import { addDaemon, addPools, installRook, putRook, ROOK } from '../rook.js';
import { baseArchive, buildArchive, IDLE } from './images.js';
import { BRIDGE, RealNode } from './real-node.js';

const TOOLBOX_IMAGE = 'slipway.test/toolbox:1';

/** Debian's Ceph on the tests' private bridge, with OSDs in memory, and a toolbox pod on a real node. */
export class RealCeph {
  daemons = new Map();
  node = new RealNode();
  objects = {};
  hostOsds = {};

  /** For a stack on the bridge: Rook's resources, four OSDs on three hosts, and a pool that holds objects. */
  async startCluster(stack) {
    await Promise.all([this.start(stack), installRook(stack)]);
    for (const [name, count] of Object.entries({ a: 1, b: 1, c: 2 })) await this.addHost(name, count);
    await this.addPool('data', 2, 24);
    const nodes = [{ name: 'a.example', devices: [{ name: 'sdb' }] }];
    await putRook(stack, CephClusters, ROOK, {
      mon: { count: 1, allowMultiplePerNode: true },
      storage: { useAllNodes: false, nodes },
    });
    await addPools(stack);
    await addDaemon(stack, 'operator', undefined, { image: 'rook/ceph:v1.14.2', replicas: 0 });
  }

  /** The node's name, its hostname label and its CRUSH host all differ. */
  async addHost(name, count) {
    const host = `${name}.example`;
    await this.stack.addNode(`node-${name}`, { labels: { 'kubernetes.io/hostname': host, storage: 'yes' } });
    const ids = (this.hostOsds[name] = []);
    while (ids.length < count) {
      ids.push(await this.addOsd(`${name}-example`));
      await addDaemon(this.stack, 'osd', String(ids.at(-1)), { host });
    }
  }

  async loseHost(name) {
    await this.killOsds(...this.hostOsds[name]);
    await this.stack.kubelet.setUp(`node-${name}`, false);
  }

  async start(stack) {
    this.stack = stack;
    this.dir = join(stack.dir, 'ceph');
    this.conf = join(this.dir, 'ceph.conf');
    const [fsid, monitor] = [randomUUID(), `v2:${BRIDGE}:${await freePort()}`];
    const settings = {
      fsid,
      mon_host: `[${monitor}]`,
      public_addr: BRIDGE,
      ms_bind_msgr1: false,
      ms_bind_port_max: 7900,
      auth_cluster_required: 'none',
      auth_service_required: 'none',
      auth_client_required: 'none',
      run_dir: this.dir,
      crash_dir: this.dir,
      log_file: '""',
      admin_socket: '""',
      mon_cluster_log_file: '""',
      ...Object.fromEntries(['mon', 'mgr', 'osd', 'mds'].map((type) => [`${type}_data`, `${this.dir}/$name`])),
      osd_objectstore: 'memstore',
      osd_class_update_on_start: false,
      osd_op_num_shards: 1,
      mgr_initial_modules: '""',
      osd_pool_default_size: 1,
      osd_pool_default_pg_autoscale_mode: 'off',
      mon_allow_pool_size_one: true,
      mon_allow_pool_delete: true,
      mon_data_avail_crit: 0,
      paxos_propose_interval: 0.05,
      mgr_stats_period: 1,
      mgr_tick_period: 1,
      mon_osd_min_down_reporters: 1,
      osd_heartbeat_interval: 1,
      mon_tick_interval: 1,
      mds_beacon_interval: 1,
    };
    mkdirSync(this.dir);
    writeFileSync(
      this.conf,
      `[global]\n${Object.entries(settings)
        .map(([key, value]) => `${key} = ${value}\n`)
        .join('')}`,
    );
    const map = join(this.dir, 'monmap');
    await promisify(execFile)('monmaptool', ['--create', '--fsid', fsid, '--addv', 'a', `[${monitor}]`, map]);
    await this.run('ceph-mon', '--mkfs', '-i', 'a', '--monmap', map);
    this.startDaemon('mon', 'a');
    await this.ceph('status');
    this.startDaemon('mgr', 'a');

    // The toolbox runs the machine's own "ceph", which is a Python program with many libraries.
    const files = {
      'bin/ceph': `#!/bin/sh\nPATH=/usr/bin:/bin exec /bin/chroot /machine /usr/bin/ceph -c ${this.conf} "$@"\n`,
    };
    await this.node.start(stack, 'toolbox', {
      archives: [baseArchive(stack.dir), buildArchive(stack.dir, { [TOOLBOX_IMAGE]: {} }, { files })],
    });
    return this;
  }

  async startToolbox() {
    const { kube } = this.stack;
    const metadata = { namespace: ROOK, name: 'rook-ceph-tools', labels: { app: 'rook-ceph-tools' } };
    const volumeMounts = [{ name: 'machine', mountPath: '/machine', readOnly: true }];
    const containers = [
      {
        name: 'rook-ceph-tools',
        image: TOOLBOX_IMAGE,
        command: ['sh', '-c', IDLE],
        volumeMounts,
        securityContext: { privileged: true },
      },
    ];
    await kube.create(Pods, {
      metadata,
      spec: {
        nodeName: 'toolbox',
        hostNetwork: true,
        containers,
        volumes: [{ name: 'machine', hostPath: { path: '/' } }],
      },
    });
    await until(async () => isPodReady(await kube.find(Pods, metadata)), 'the toolbox', 120_000);
  }

  async run(program, ...words) {
    return (await promisify(execFile)(program, ['-c', this.conf, ...words.map(String)], { timeout: 60_000 })).stdout;
  }

  async ceph(command) {
    const output = await this.run('ceph', '--format', 'json', ...command.split(' '));
    return output.trim() && JSON.parse(output);
  }

  startDaemon(type, id, ...more) {
    mkdirSync(join(this.dir, `${type}.${id}`), { recursive: true });
    const daemon = new Daemon(
      `ceph-${type}`,
      ['-c', this.conf, '-d', '-i', String(id), ...more],
      join(this.dir, `${type}.${id}.log`),
    );
    this.daemons.set(`${type}.${id}`, daemon);
  }

  /** Resolves once it is in the quorum. */
  async addMonitor(id) {
    const [map, address] = [join(this.dir, `monmap.${id}`), `v2:${BRIDGE}:${await freePort()}`];
    await this.run('ceph', 'mon', 'getmap', '-o', map);
    await this.run('ceph-mon', '--mkfs', '-i', id, '--monmap', map);
    this.startDaemon('mon', id, '--public-addr', address);
    await until(async () => (await this.quorum()).includes(id), `mon.${id}`, 90_000, 300);
  }

  async quorum() {
    return (await this.ceph('quorum_status')).quorum_names;
  }

  async addOsd(host) {
    const uuid = randomUUID();
    const { osdid: id } = await this.ceph(`osd new ${uuid}`);
    // Ceph reuses the id of a purged OSD.
    rmSync(join(this.dir, `osd.${id}`), { recursive: true, force: true });
    mkdirSync(join(this.dir, `osd.${id}`));
    await this.run('ceph-osd', '-i', id, '--mkfs', '--osd-uuid', uuid);
    this.startDaemon('osd', id, '--crush-location', `root=default host=${host}`, '--osd-crush-initial-weight', '1');
    await until(async () => (await this.osds())[id].up, `osd.${id}`);
    return id;
  }

  async osds() {
    return Object.fromEntries((await this.ceph('osd dump')).osds.map((osd) => [osd.osd, osd]));
  }

  async hosts() {
    return (await this.ceph('osd tree')).nodes
      .filter(({ type }) => type === 'host')
      .map(({ name }) => name)
      .sort();
  }

  async killOsds(...ids) {
    await Promise.all(ids.map((id) => this.daemons.get(`osd.${id}`).stop()));
    await this.ceph(`osd down ${ids.join(' ')}`);
  }

  async untilClean() {
    const isClean = async () =>
      (await this.ceph('pg dump pgs_brief')).pg_stats?.every(({ state }) => state === 'active+clean');
    await until(isClean, 'clean placement groups', 90_000, 300);
  }

  async addPool(name, size, objects = 0) {
    await this.ceph(`osd pool create ${name} 16`);
    await this.ceph(`osd pool set ${name} size ${size} --yes-i-really-mean-it`);
    this.objects[name] = Array.from({ length: objects }, () => randomBytes(4096));
    for (const [index, content] of this.objects[name].entries()) {
      writeFileSync(join(this.dir, 'object'), content);
      await this.run('rados', '-p', name, 'put', index, join(this.dir, 'object'));
    }
  }

  /** How many of a pool's objects read back as they were written. */
  async intactObjects(name) {
    let intact = 0;
    for (const [index, content] of this.objects[name].entries()) {
      await this.run('rados', '-p', name, 'get', index, join(this.dir, 'object'));
      intact += Number(readFileSync(join(this.dir, 'object')).equals(content));
    }
    return intact;
  }

  async stop() {
    await Promise.all([this.node.stop(), ...[...this.daemons.values()].map((daemon) => daemon.stop())]);
  }
}
