import { hasStatus } from '../../../contracts/failures.js';
import { RELEASE } from '../../../contracts/karpenter.js';
import type { Requirement } from '../../../contracts/selectors.js';
import { defineKind, type Kind, type KubeObject, type Node, type Taint } from '../../../kube/objects.js';
import type { KubeReader } from '../../../kube/reader.js';

export const POOL_LABEL = 'karpenter.sh/nodepool';
/** Linode's own provider has a kind of the same name in another group. */
export const NODE_CLASS = { group: 'karpenter.linode.sh', kind: 'LinodeNodeClass' };

export interface Conditioned extends KubeObject {
  status?: {
    conditions?: { type: string; status: string; reason?: string; message?: string; observedGeneration?: number }[];
  };
}

export interface PoolBudget {
  nodes: string;
  schedule?: string | undefined;
  reasons?: string[] | undefined;
}

export interface NodePool extends Conditioned {
  spec: {
    template: {
      metadata?: { labels?: Record<string, string> | undefined } | undefined;
      spec: {
        requirements?: (Requirement & { minValues?: number | undefined })[];
        taints?: Taint[] | undefined;
        expireAfter?: string;
        nodeClassRef?: { name: string };
        [field: string]: unknown;
      };
    };
    disruption?: { consolidationPolicy?: string; consolidateAfter?: string; budgets?: PoolBudget[] };
    [field: string]: unknown;
  };
}

export type NodeClaim = Conditioned & { spec?: { expireAfter?: string }; status?: { nodeName?: string } };
export type NodeClass = KubeObject & { spec: object };
export type Definition = Conditioned & {
  spec: { group: string; scope: string; names: { kind: string; plural: string } };
};

export const NodePools = defineKind<NodePool>('karpenter.sh/v1', 'NodePool');
export const NodeClaims = defineKind<NodeClaim>('karpenter.sh/v1', 'NodeClaim');
export const Definitions = defineKind<Definition>('apiextensions.k8s.io/v1', 'CustomResourceDefinition');

export function isKarpenterNode({ metadata: { labels = {} } }: Node): boolean {
  return POOL_LABEL in labels || 'karpenter.sh/registered' in labels;
}

/** A condition, unless it is about an earlier version of the object. */
export function conditionOf({ metadata, status }: Conditioned, wanted: string) {
  return status?.conditions?.find(
    ({ type, observedGeneration = Infinity }) => type === wanted && observedGeneration >= (metadata.generation ?? 0),
  );
}

export const isTrue = (object: Conditioned, type: string) => conditionOf(object, type)?.status === 'True';

/** The vendor publishes no definition, so the cluster says what the class is called and whether it has a namespace. */
export async function findNodeClassKind(
  kube: KubeReader,
): Promise<{ kind: Kind<NodeClass>; namespace: string | undefined } | undefined> {
  const apiVersion = `${NODE_CLASS.group}/v1alpha1`;
  try {
    const { resources } = await kube.json<{ resources: { name: string; kind: string; namespaced: boolean }[] }>({
      path: `/apis/${apiVersion}`,
      action: `discover ${apiVersion}`,
    });
    const found = resources.find(({ name, kind }) => kind === NODE_CLASS.kind && !name.includes('/'));
    return (
      found && {
        kind: defineKind(apiVersion, found.kind, found.name),
        namespace: found.namespaced ? RELEASE.namespace : undefined,
      }
    );
  } catch (error) {
    if (hasStatus(error, 404)) return undefined;
    throw error;
  }
}
