// Whether a node is as a maintenance should leave it. Pure.
import type { Expectation } from '../../../contracts/outcome.js';
import { nameOf, type Node } from '../../../kube/objects.js';

const PRE_RELEASE = /^(alpha|beta|rc)$/;

const partsOf = (version: string) =>
  (version.replace(/^(>= ?)?v?/, '').match(/\d+|[a-z]+/gi) ?? []).map((part) =>
    /\d/.test(part) ? Number(part) : part,
  );

/** A version is compared as far as `wanted` goes, so 6.8.0-52 is met by 6.8.0-52-generic. Names, such as a kernel's flavour, have no order. */
export function meetsVersion(actual: string, wanted: string): boolean {
  const [has, needs] = [partsOf(actual), partsOf(wanted)];
  const index = needs.findIndex((part, at) => part !== (has[at] ?? 0));
  if (index < 0) return !PRE_RELEASE.test(String(has[needs.length]));
  const [own, least] = [has[index], needs[index]];
  if (!wanted.startsWith('>=')) return false;
  if (typeof least === 'number') return typeof own === 'number' && own > least;
  // As for rpm, a number is later than a name. A release is later than its candidates.
  return typeof own === 'number' || (PRE_RELEASE.test(least ?? '') && !PRE_RELEASE.test(own ?? ''));
}

/** From GPU Feature Discovery, in its present or its former labels, or from AMD's node labeller. */
export function driverVersionOf({ metadata: { labels = {} } }: Node): string | undefined {
  const inParts = ['major', 'minor', 'rev'].flatMap((part) => labels[`nvidia.com/cuda.driver.${part}`] || []).join('.');
  return (
    labels['nvidia.com/cuda.driver-version.full'] ?? labels['amd.com/gpu.driver-version'] ?? (inParts || undefined)
  );
}

export interface Mismatch {
  /** With both values. */
  detail: string;
  /** Only labels differ. The programs that set them take longer than a kubelet. */
  isOfLabels: boolean;
}

export function findMismatch(node: Node, { labels = {}, ...wanted }: Expectation): Mismatch | undefined {
  const { kernelVersion, kubeletVersion } = node.status?.nodeInfo ?? {};
  const actual = { kernelVersion, kubeletVersion, driverVersion: driverVersionOf(node) };
  const fields = (['kernelVersion', 'kubeletVersion', 'driverVersion'] as const).filter((field) => {
    const [has, needs] = [actual[field], wanted[field]];
    return needs && !(has && meetsVersion(has, needs));
  });
  const own = node.metadata.labels ?? {};
  const differences = [
    ...fields.map((field) => `${field} ${actual[field] || 'unknown'}, expected ${wanted[field]}`),
    ...Object.entries(labels).flatMap(([key, value]) => {
      if (own[key] === value) return [];
      return `${Object.hasOwn(own, key) ? `the label ${key}=${own[key]}` : `no label ${key}`}, expected ${key}=${value}`;
    }),
  ];
  if (differences.length === 0) return undefined;
  return {
    detail: `${nameOf(node)} has ${differences.join('; and ')}`,
    isOfLabels: fields.every((field) => field === 'driverVersion'),
  };
}
