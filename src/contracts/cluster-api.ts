// Clusters that Cluster API manages, in the Temporal worker's own cluster.
import { z } from 'zod';
import type { Cluster } from './cluster.js';
import { dnsLabel, objectName } from './names.js';
import { nodeSelector } from './selectors.js';

export const clusterApiSource = z.strictObject({
  namespace: dnsLabel.describe('Namespace of the Cluster objects'),
  selector: nodeSelector.optional().describe('Label selector of the Cluster objects'),
  except: z.array(objectName).optional().describe('Names of Cluster objects to leave out'),
});

export type ClusterApiSource = z.output<typeof clusterApiSource>;

const SUFFIX = '-kubeconfig';

/** Cluster API names the Secret after the cluster. Other Secrets with the same labels hold the keys of its CAs. */
export function fromClusterApi({ namespace }: ClusterApiSource, name: string): Cluster {
  return { name, secret: { namespace, name: name + SUFFIX } };
}

/** The Cluster objects that these clusters stand for, by their name or by their Secret. */
export function namesTakenBy(clusters: readonly Cluster[], { namespace }: ClusterApiSource): string[] {
  return clusters.flatMap(({ name, secret }) => {
    const isOfSource = secret?.namespace === namespace && secret.name.endsWith(SUFFIX);
    return [name, isOfSource ? secret.name.slice(0, -SUFFIX.length) : undefined].filter((one) => one !== undefined);
  });
}
