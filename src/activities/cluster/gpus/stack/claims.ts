import { z } from 'zod';
import { Failure } from '../../../../contracts/failures.js';
import { canonical, few } from '../../../../contracts/text.js';
import {
  type ConfigMap,
  ConfigMaps,
  controllerOf,
  type DaemonSet,
  nameOf,
  type Node,
} from '../../../../kube/objects.js';
import type { KubeReader } from '../../../../kube/reader.js';
import { selectsNode } from '../../../../kube/scheduling.js';
import type { Attempt } from '../../../ops/activity.js';
import { isOurs } from '../../../ops/ownership.js';
import { ConfigMapRecord, jsonText, RECORD_NAMES } from '../../../ops/records.js';
import { podSpecOf } from '../../workloads/daemon-sets.js';
import { describePlugin, isPluginOf } from '../plugins.js';
import { NVIDIA } from '../vendors/index.js';
import { STACK_LABEL } from './components.js';
import { selects, type StackSpec, stackSpec } from './spec-schema.js';

/**
 * One ConfigMap lists every config, earliest first, with the selectors that it holds. A write to it is guarded by its
 * version, so of two configs that claim a node at once, exactly one sees the other.
 */
const CLAIMS = { namespace: 'kube-system', name: RECORD_NAMES.stackClaims };

export const claimsQuery = {
  kind: ConfigMaps,
  namespace: CLAIMS.namespace,
  fieldSelector: `metadata.name=${CLAIMS.name}`,
};

/** A config that was refused has no selectors: it blocks nobody, and its record can still be found. */
export type Claim = Pick<StackSpec, 'name' | 'namespace' | 'selectors'>;

const claimsRecord = new ConfigMapRecord({
  claims: jsonText(z.array(stackSpec.pick({ name: true, namespace: true, selectors: true }))),
});

export function parseClaims(object: ConfigMap | undefined): Claim[] {
  return object ? claimsRecord.read(object).claims : [];
}

export async function readClaims(kube: KubeReader): Promise<Claim[]> {
  return parseClaims(await kube.find(ConfigMaps, CLAIMS));
}

function changeClaims(attempt: Attempt, change: (claims: Claim[]) => Claim[]): Promise<void> {
  return claimsRecord.update(attempt, CLAIMS, 'update', (record) => ({ claims: change(record?.claims ?? []) }));
}

export function holds(claims: readonly Claim[], { name, selectors }: Claim): boolean {
  return claims.some((claim) => claim.name === name && canonical(claim.selectors) === canonical(selectors));
}

/** The first config that had one of this config's nodes before it did. New selectors go to the back of the line. */
export function findOverlap(claims: readonly Claim[], spec: Claim, nodes: readonly Node[]): string | undefined {
  const position = holds(claims, spec) ? claims.findIndex(({ name }) => name === spec.name) : claims.length;
  const wanted = nodes.filter((node) => selects(spec, node));
  for (const other of claims.slice(0, position).filter(({ name }) => name !== spec.name)) {
    const shared = wanted.filter((node) => selects(other, node)).map(nameOf);
    if (shared.length > 0)
      return `The GPU stack ${other.name} already has ${few(shared)}. Narrow nodeSelector, or remove that stack`;
  }
  return undefined;
}

/** Claims the config's nodes, or returns why it cannot. A refusal leaves what the config held before. */
export async function claimNodes(
  attempt: Attempt,
  { name, namespace, selectors }: Claim,
  nodes: readonly Node[],
): Promise<string | undefined> {
  const wanted = { name, namespace, selectors };
  let overlap: string | undefined;
  await changeClaims(attempt, (claims) => {
    const earlier = claims.find((other) => other.name === name);
    if (earlier && earlier.namespace !== namespace) {
      const message = `The GPU stack ${name} is in the namespace ${earlier.namespace}. To move it, run removeGpuStack first`;
      throw new Failure('Conflict', 'StackElsewhere', message);
    }
    overlap = findOverlap(claims, wanted, nodes);
    if (holds(claims, wanted) || (overlap && earlier)) return claims;
    return [...claims.filter((other) => other !== earlier), overlap ? { ...wanted, selectors: [] } : wanted];
  });
  return overlap;
}

export function releaseNodes(attempt: Attempt, name: string): Promise<void> {
  return changeClaims(attempt, (claims) => claims.filter((other) => other.name !== name));
}

/** The GPU Operator, or a plugin outside every config, that already serves one of this config's nodes. */
export function findOutsider(
  spec: StackSpec,
  daemonSets: readonly DaemonSet[],
  nodes: readonly Node[],
): string | undefined {
  const wanted = nodes.filter((node) => selects(spec, node));
  for (const other of daemonSets) {
    const isRival = controllerOf(other)?.kind === 'ClusterPolicy' || (spec.devicePlugin && isPluginOf(NVIDIA, other));
    if (!isRival || other.metadata.labels?.[STACK_LABEL] || other.metadata.name === `${spec.name}-device-plugin`)
      continue;
    const shared = wanted.filter((node) => selectsNode(podSpecOf(other), node)).map(nameOf);
    const how = isOurs(other) ? ' with "slipway remove-device-plugin"' : '';
    if (shared.length > 0)
      return `${describePlugin(other)}, already serves ${few(shared)}. Remove it${how}, or narrow nodeSelector`;
  }
  return undefined;
}
