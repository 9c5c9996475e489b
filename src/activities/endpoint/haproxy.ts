import { isIP } from 'node:net';
import { digest } from '../../common/digest.js';
import { toYaml } from '../../common/yaml.js';
import { HAPROXY_IMAGE, HAPROXY_PORT } from '../../contracts/endpoint.js';
import { Failure } from '../../contracts/failures.js';
import { canonical, groupBy } from '../../contracts/text.js';
import { internalAddresses, nameOf, type Node, type Pod } from '../../kube/objects.js';
import { isControlPlane } from '../cluster/nodes/roles.js';
import { OURS } from '../ops/ownership.js';

export const CONFIG_DIR = '/etc/haproxy';
export const MANIFEST_MARK = 'slipway.dev/manifest';
const RUN_DIR = '/run/haproxy';

interface Settings {
  image: string;
  port: number;
}

export interface Balancer extends Settings {
  backends: readonly string[];
  config: string;
  manifest: string;
  /** On the static pod. It changes only with the image or the port: a new config is reloaded, not restarted. */
  manifestMark: string;
  /** On each Node that serves this very config. */
  mark: string;
  /** HAProxy makes this socket when it has loaded the config. */
  socket: string;
}

/** Every API server, dead or alive: HAProxy's own checks follow their health, with no change of config. */
export function findBackends(nodes: readonly Node[], port: number): string[] {
  const backends = nodes.filter(isControlPlane).map((node) => {
    const address = internalAddresses(node).find((one) => isIP(one) && !one.includes('%'));
    if (address) return isIP(address) === 6 ? `[${address}]:${port}` : `${address}:${port}`;
    throw new Failure('Unhealthy', 'NoAddress', `The control-plane node ${nameOf(node)} has no valid InternalIP`, {
      retry: 'briefly',
    });
  });
  if (backends.length > 0) return [...new Set(backends)].sort();
  throw new Failure(
    'Unsafe',
    'NoBackends',
    'No node has the control-plane role, so the load balancer would have no backend',
  );
}

/** The settings of most of these pods of Slipway's, since a failed change leaves one node with others. */
export function liveSettings(pods: readonly Pod[]): Settings {
  const all = pods.map(({ spec }) => {
    const [{ image = HAPROXY_IMAGE, livenessProbe } = {}] = spec?.containers ?? [];
    return { image, port: Number(livenessProbe?.tcpSocket?.port ?? HAPROXY_PORT) };
  });
  const [most] = [...groupBy(all, canonical).values()].sort((a, b) => b.length - a.length);
  return most?.[0] ?? { image: HAPROXY_IMAGE, port: HAPROXY_PORT };
}

export function planBalancer(backends: readonly string[], { image, port }: Settings): Balancer {
  const proxies = `defaults
  mode tcp
  retries 3
  option redispatch 1
  timeout connect 5s
  # Watches, logs and exec may be quiet for hours.
  timeout client 24h
  timeout server 24h
  timeout tunnel 24h
  timeout check 5s
  option tcpka

frontend kubernetes-api
  bind 127.0.0.1:${port}
  default_backend kubernetes-primaries

backend kubernetes-primaries
  balance roundrobin
  option httpchk GET /readyz
  default-server check check-ssl verify none inter 1s fall 2 rise 3
${backends.map((backend, index) => `  server k8s-primary-${index} ${backend}\n`).join('')}`;
  const socket = `${RUN_DIR}/${digest(proxies)}.sock`;
  const config = `# Managed by Slipway.\nglobal\n  maxconn 4000\n  stats socket ${socket} level user\n\n${proxies}`;

  const local = { host: '127.0.0.1', port };
  const spec = {
    hostNetwork: true,
    priorityClassName: 'system-node-critical',
    // The port is closed while an old pod waits for its long streams.
    terminationGracePeriodSeconds: 1,
    containers: [
      {
        name: 'haproxy',
        image,
        command: ['haproxy', '-W', '-db', '-f', `${CONFIG_DIR}/haproxy.cfg`],
        livenessProbe: { tcpSocket: local, failureThreshold: 8 },
        readinessProbe: {
          httpGet: { ...local, scheme: 'HTTPS', path: '/readyz' },
          periodSeconds: 2,
          failureThreshold: 1,
          timeoutSeconds: 5,
        },
        // The directory, since a mounted file would stay the old one after a rename.
        volumeMounts: [
          { name: 'config', mountPath: CONFIG_DIR, readOnly: true },
          { name: 'run', mountPath: RUN_DIR },
        ],
      },
    ],
    volumes: [
      { name: 'config', hostPath: { path: CONFIG_DIR, type: 'Directory' } },
      { name: 'run', emptyDir: {} },
    ],
  };
  const manifestMark = digest(spec);
  const metadata = {
    name: 'haproxy',
    namespace: 'kube-system',
    labels: OURS,
    annotations: { [MANIFEST_MARK]: manifestMark },
  };
  const manifest = `# Managed by Slipway.\n${toYaml({ apiVersion: 'v1', kind: 'Pod', metadata, spec })}`;
  return { image, port, backends, config, manifest, manifestMark, socket, mark: digest([config, manifestMark]) };
}
