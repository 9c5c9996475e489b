import { controllerOf, ControllerRevisions, type DaemonSet, type Pod } from '../../../kube/objects.js';
import type { KubeReader } from '../../../kube/reader.js';
import { podQuery } from './daemon-sets.js';

const HASH_LABEL = 'controller-revision-hash';

function templateGeneration({ metadata }: DaemonSet): string | undefined {
  return metadata.annotations?.['deprecated.daemonset.template.generation'];
}

export function isObserved({ metadata, status }: DaemonSet): boolean {
  return (status?.observedGeneration ?? 0) >= (metadata.generation ?? 0);
}

/** Tells the pods of a DaemonSet's current template from older ones, as its controller does. */
export class Revisions {
  private known: { generation: string | undefined; hash: string | undefined } | undefined;

  constructor(private readonly kube: KubeReader) {}

  /** Call it on an observed DaemonSet: only then has the controller recorded the current revision. */
  async isCurrentOf(daemonSet: DaemonSet, pods: readonly Pod[]): Promise<(pod: Pod) => boolean> {
    const generation = templateGeneration(daemonSet);
    const isOfGeneration = ({ metadata }: Pod) => metadata.labels?.['pod-template-generation'] === generation;
    if (pods.every(isOfGeneration)) return isOfGeneration;

    // After a rollback, pods of an earlier generation are current again, and only their hash shows it.
    if (!this.known || this.known.generation !== generation) {
      const { namespace, labelSelector } = podQuery(daemonSet);
      const revisions = await this.kube.list({ kind: ControllerRevisions, namespace, labelSelector });
      const own = revisions.filter((revision) => controllerOf(revision)?.uid === daemonSet.metadata.uid);
      const newest = own.sort((a, b) => b.revision - a.revision)[0];
      this.known = { generation, hash: newest?.metadata.labels?.[HASH_LABEL] };
    }
    const { hash } = this.known;
    return (pod) => isOfGeneration(pod) || (hash !== undefined && pod.metadata.labels?.[HASH_LABEL] === hash);
  }
}
