import { readdir, stat } from 'node:fs/promises';
import { dirname, join, parse, resolve } from 'node:path';
import { MOST_CLUSTERS } from '../contracts/fleet.js';
import { isRecord } from '../contracts/text.js';
import { decodeText, parseDocument } from '../credentials/documents.js';
import { badInput } from './exit.js';
import { readArgumentFile } from './files.js';

const isKubeconfig = (document: unknown): document is { contexts: unknown } =>
  isRecord(document) && 'contexts' in document;

/** A file that is left out in silence would be a cluster that nobody notices is missing. */
async function clustersInFolder(folder: string): Promise<object[]> {
  const clusters: object[] = [];
  for (const name of (await readdir(folder)).filter((one) => !one.startsWith('.')).sort()) {
    const kubeconfig = resolve(join(folder, name));
    if ((await stat(kubeconfig).catch(() => undefined))?.isDirectory()) continue;
    const document = parseDocument(await readArgumentFile(kubeconfig), `The file ${kubeconfig}`, { likeKubectl: true });
    if (!isKubeconfig(document)) throw badInput(`${kubeconfig} is not a kubeconfig. Move it out of that folder`);
    clusters.push({ kubeconfig, name: /\.(ya?ml|json|conf|kubeconfig)$/.test(name) ? parse(name).name : name });
  }
  return clusters;
}

/** A list in YAML or JSON, of paths or clusters; or one path a line; or a kubeconfig, for each of its contexts. */
export function parseClusterList(bytes: Uint8Array, path: string): unknown[] {
  const what = path === '-' ? 'Standard input' : `The file ${path}`;
  const lines = decodeText(bytes)
    .split(/[\r\n]+/)
    .map((line) => line.trim())
    .filter((line) => line && !line.startsWith('#'));
  const isPlain = lines.every((line) => !/^[-[{]|^\/\/ |:( |$)/.test(line));
  const document = isPlain ? lines : parseDocument(bytes, what, { likeKubectl: true });
  if (isKubeconfig(document) && path !== '-') {
    const names = [document.contexts].flat().flatMap((entry) => (isRecord(entry) ? [entry.name] : []));
    return names.map((context) => ({ kubeconfig: resolve(path), context }));
  }
  const list = isRecord(document) && !isKubeconfig(document) ? document.clusters : document;
  if (!Array.isArray(list)) throw badInput(`${what} must hold a list of clusters, or be a kubeconfig file`);
  if (list.length > MOST_CLUSTERS)
    throw badInput(`${what} lists more than ${MOST_CLUSTERS.toLocaleString('en')} clusters`);
  return list.map((entry: unknown) => {
    const cluster = typeof entry === 'string' ? { kubeconfig: entry } : entry;
    if (!isRecord(cluster) || typeof cluster.kubeconfig !== 'string' || !cluster.kubeconfig) return cluster;
    return { ...cluster, kubeconfig: resolve(dirname(path), cluster.kubeconfig) };
  });
}

/** The clusters that --clusters names. */
export async function readClusters(path: string): Promise<unknown[]> {
  const isFolder = (await stat(path).catch(() => undefined))?.isDirectory();
  return isFolder ? clustersInFolder(path) : parseClusterList(await readArgumentFile(path), path);
}
