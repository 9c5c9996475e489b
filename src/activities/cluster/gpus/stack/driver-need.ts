// Whether nodes need, and can get, the driver of a stack's record.
import { Failure } from '../../../../contracts/failures.js';
import { few } from '../../../../contracts/text.js';
import { nameOf, type Node } from '../../../../kube/objects.js';
import { tolerates } from '../../../../kube/scheduling.js';
import { Attempt } from '../../../ops/activity.js';
import { isOutdated, UPGRADE_TAINT } from './driver-modules.js';
import { requireRecord } from './record.js';
import { selects, type StackSpec } from './spec-schema.js';

export function requireUpgradable({ name, driver, tolerations }: StackSpec): void {
  if (!driver?.module) {
    const message = `${name} has no driver version to upgrade to. Give deployGpuStack a new driver.version`;
    throw new Failure('InvalidInput', 'NoDriverVersion', message);
  }
  if (!tolerations.some((toleration) => tolerates(toleration, UPGRADE_TAINT))) return;
  const message = `tolerations: must not tolerate ${UPGRADE_TAINT.key}, which keeps the stack's pods off a node while its driver changes. Name each taint by its key`;
  throw new Failure('InvalidInput', 'BadField', message);
}

export async function checkDriverUpgrade({ kube }: Attempt, stack: string, nodes: readonly Node[]): Promise<void> {
  const { spec } = await requireRecord(kube, stack);
  requireUpgradable(spec);
  const others = nodes.filter((node) => !selects(spec, node)).map(nameOf);
  if (others.length > 0)
    throw new Failure('InvalidInput', 'BadField', `nodes: ${stack} does not run on ${few(others)}`);
}

export async function lacksDriver({ kube }: Attempt, stack: string, node: Node): Promise<boolean> {
  return isOutdated((await requireRecord(kube, stack)).spec, node);
}
