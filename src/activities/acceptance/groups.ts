// The nodes of one test, as their records show them. The records have every result, so the run's history has none.
import { z } from 'zod';
import { digest } from '../../common/digest.js';
import { speedSettings, type SpeedSettings, TEST_DEFAULTS } from '../../contracts/acceptance.js';
import { timeout } from '../../contracts/cluster.js';
import { groupBy } from '../../contracts/text.js';
import { nameOf, type Node } from '../../kube/objects.js';
import type { Census } from '../cluster/gpus/census.js';
import { rdmaResourcesOf } from '../cluster/gpus/health/nics.js';
import { targetOn } from '../cluster/gpus/test-target.js';
import { type AcceptanceRecord, stateOf } from '../cluster/nodes/state.js';
import { inputOf } from '../ops/activity.js';
import { Scores } from './scores.js';

/** The reason in a claim. */
export const ACCEPTANCE = 'acceptance';

export const testInput = inputOf({ ...speedSettings, id: z.string(), timeout: timeout('5m') });
export type TestInput = z.infer<typeof testInput>;

const MODEL_LABELS = [
  'nvidia.com/gpu.product',
  'amd.com/gpu.product-name',
  'cloud.google.com/gke-accelerator',
  'node.kubernetes.io/instance-type',
];
export const RACK_LABELS = [
  'nvidia.com/gpu.clique',
  'cloud.google.com/gce-topology-subblock',
  'topology.k8s.aws/network-node-layer-3',
];

export const firstLabel = ({ metadata }: Node, keys: readonly string[]) =>
  keys.map((key) => metadata.labels?.[key]).find(Boolean);

export function groupOf(node: Node, census: Census): string {
  const { count, vendor } = targetOn(node, census);
  const model = firstLabel(node, MODEL_LABELS) ?? vendor.resource;
  return [`${count} × ${model}`, ...rdmaResourcesOf(node).sort()].join(', ');
}

export function recordIn(node: Node, id: string): AcceptanceRecord | undefined {
  const { acceptance } = stateOf(node);
  return acceptance?.id === id ? acceptance : undefined;
}

/** Figures are comparable only under the same key. */
export const keyOf = (group: string, { test = {} }: SpeedSettings) =>
  digest([group, test.image ?? TEST_DEFAULTS.image, test.command, test.pod]);

export interface Group {
  name: string;
  scores: Scores;
}

/** `nodes` are all of the cluster, since any may have a stored reference. Only the rounds before `round` count. */
export function groupsOf(nodes: readonly Node[], input: TestInput, round = Infinity): Group[] {
  const records = nodes.flatMap((node) => {
    const { acceptance } = stateOf(node);
    return acceptance ? { ...acceptance, name: nameOf(node) } : [];
  });
  const accepted = records.flatMap((record) => record.accepted ?? []).sort((a, b) => b.at.localeCompare(a.at));
  const tested = records.filter(({ id }) => id === input.id);
  return [...groupBy(tested, ({ group }) => group)].map(([name, all]) => {
    const members = all.map((one) => ({ ...one, results: one.results.filter((result) => result.round < round) }));
    const key = keyOf(name, input);
    const stored = accepted.find((one) => one.key === key)?.figures;
    return { name, scores: new Scores(members, { floors: input.floors, stored }) };
  });
}
