// Ceph stops without a majority of its monitors, and Rook can replace one only while it has that majority.
import { z } from 'zod';
import { Failure } from '../../../contracts/failures.js';
import type { Rook } from '../../../contracts/storage.js';
import { few, groupBy, plural } from '../../../contracts/text.js';
import { type Deployment, Deployments, Pods } from '../../../kube/objects.js';
import type { KubeReader } from '../../../kube/reader.js';
import { Ceph, lacksToolbox } from './ceph.js';
import { pinnedHost } from './osd-survey.js';

/** A canary only tries whether a monitor could be scheduled. */
const MONITORS = 'app=rook-ceph-mon,!mon_canary';

const quorumStatus = z.object({
  quorum_names: z.array(z.string()),
  monmap: z.object({ mons: z.array(z.object({ name: z.string() })) }),
});

const idOf = ({ metadata }: Pick<Deployment, 'metadata'>) => metadata.labels?.ceph_daemon_id ?? metadata.name;

function requireMajority(hostname: string, leaving: string[], all: string[], working: string[]): void {
  const left = working.filter((id) => !leaving.includes(id));
  if (!all.some((id) => leaving.includes(id)) || left.length > all.length / 2) return;
  const down = all.filter((id) => !leaving.includes(id) && !working.includes(id));
  const next =
    down.length > 0 ? `Bring back the monitor ${few(down)} first` : 'Raise mon.count to 3 first, on other hosts';
  const message = `${hostname} holds the Ceph monitor ${few(leaving)}. Without it, ${left.length} of ${plural(all.length, 'monitor')} would be in quorum, which is not a majority. ${next}`;
  throw new Failure('Unsafe', 'MonitorQuorum', message);
}

async function guardCluster(kube: KubeReader, rook: Rook, hostname: string, leaving: string[], monitors: Deployment[]) {
  const all = monitors.map(idOf);
  // This needs no response from a Ceph that may already have lost its quorum.
  requireMajority(hostname, leaving, all, all);
  try {
    const { quorum_names: inQuorum, monmap } = await (await Ceph.open(kube, rook)).read(quorumStatus, 'quorum_status');
    requireMajority(
      hostname,
      leaving,
      monmap.mons.map(({ name }) => name),
      inQuorum,
    );
  } catch (error) {
    if (!lacksToolbox(error)) throw error;
    requireMajority(hostname, leaving, all, monitors.filter(({ status }) => status?.availableReplicas).map(idOf));
  }
}

/** Refuses to lose a host unless the other monitors in quorum are a majority, in each of Rook's clusters. */
export async function guardMonitors(
  kube: KubeReader,
  rook: Rook,
  { node, hostname }: { node: string; hostname: string },
) {
  const monitors = await kube.list({ kind: Deployments, labelSelector: MONITORS });
  if (monitors.length === 0) return;
  // One on a volume is not pinned, though the volume may be the host's own.
  const running = await kube.list({ kind: Pods, labelSelector: MONITORS, fieldSelector: `spec.nodeName=${node}` });
  for (const [namespace, own] of groupBy(monitors, ({ metadata }) => metadata.namespace ?? '')) {
    const here = running.filter(({ metadata }) => metadata.namespace === namespace).map(idOf);
    const leaving = own.filter((one) => pinnedHost(one) === hostname || here.includes(idOf(one))).map(idOf);
    if (leaving.length > 0) await guardCluster(kube, { ...rook, namespace }, hostname, leaving, own);
  }
}
