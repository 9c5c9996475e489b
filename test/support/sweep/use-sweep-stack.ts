import { isWrite } from '../../../src/contracts/permissions.js';
import { afterAll, beforeAll } from 'vitest';
import { Modules } from '../../../src/activities/cluster/gpus/stack/components.js';
import { Alertmanagers, Prometheuses } from '../../../src/activities/upkeep/monitoring.js';
import { catalogue, WORKFLOW_NAMES } from '../../../src/contracts/catalogue.js';
import { findProgram } from '../../../src/programs/find.js';
import { installKind } from '../crds.js';
import { installKarpenterKinds, KARPENTER_KINDS, playKarpenter } from '../karpenter.js';
import { playKmm } from '../kmm.js';
import { installRook, ROOK_KINDS } from '../rook.js';
import { useStack } from '../use-stack.js';
import { ReplicaSets } from '../workloads.js';

/** The workflows that each sweep must cover. */
export const WRITING_WORKFLOWS = WORKFLOW_NAMES.filter(
  (name) => name === 'rollOut' || catalogue[name].permissions.some(isWrite),
);

/** A stack with all that the scenarios on simulated nodes need. */
export function useSweepStack() {
  const stack = useStack({
    kinds: [ReplicaSets, Modules, Prometheuses, ...KARPENTER_KINDS, ...ROOK_KINDS],
    confined: true,
  });
  let controllers;

  beforeAll(async () => {
    await findProgram('helm');
    for (const name of ['projectcontour', 'monitoring', 'smart-scaler']) await stack.namespace(name);
    for (const kind of [Prometheuses, Alertmanagers]) await installKind(stack, kind, 'prometheus-operator.yaml');
    await installRook(stack);
    await installKarpenterKinds(stack);
    await installKind(stack, Modules, 'kmm-module.yaml');
    controllers = [playKarpenter(stack), playKmm(stack)];
  });
  afterAll(() => Promise.all(controllers.map((controller) => controller.stop())));

  return stack;
}
