// Whether nodes need, and can get, the driver of a stack's record.
import { z } from 'zod';
import type { HostTaskOptions } from '../../../../contracts/disruption.js';
import { Failure } from '../../../../contracts/failures.js';
import { few } from '../../../../contracts/text.js';
import { nameOf, type Node } from '../../../../kube/objects.js';
import { tolerates } from '../../../../kube/scheduling.js';
import { Attempt } from '../../../ops/activity.js';
import { probeHost } from '../../../ops/host-task.js';
import { isOutdated, runsKernel, UPGRADE_TAINT } from './driver-modules.js';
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

/** KMM unloads the old driver before it finds out that the new image is missing. So the node pulls that image first. */
export async function requireDriverImage(
  attempt: Attempt,
  stack: string,
  node: Node,
  hostTask: HostTaskOptions,
): Promise<void> {
  const { driver, pullSecrets, namespace } = (await requireRecord(attempt.kube, stack)).spec;
  if (!driver) return;
  // KMM drops the plus sign of a kernel that was built from a changed tree.
  const kernel = node.status?.nodeInfo?.kernelVersion.replace(/\+$/, '');
  const image = `${driver.image}:${driver.version}-${kernel}`;
  const missing = (why: string) =>
    new Failure(
      'NotFound',
      'DriverImageMissing',
      `${nameOf(node)} keeps its driver, because it cannot get ${image}: ${why}`,
    );
  if (!runsKernel(node, driver.kernelRegexp)) throw missing('its kernel does not match driver.kernelRegexp');
  const task = {
    name: 'pull-driver',
    node: nameOf(node),
    mounts: [],
    forUser: { image, isPrivileged: false, pullSecrets },
    script: undefined,
    args: ['/bin/sh', '-c', 'exit 0'],
    result: z.unknown().transform(() => ({})),
  };
  await probeHost(attempt, task, { ...hostTask, namespace }).catch((error: unknown) => {
    throw error instanceof Failure && error.reason === 'HostTaskFailed' ? missing(error.message) : error;
  });
}
