import { Pods } from '../../src/kube/objects.js';
import { until } from './processes.js';

export const REBOOT = { reboot: {} };
export const RECORD = 'slipway.dev/maintenance';

/** A pod that runs to completion. It ends after `seconds`, or when the test finishes it. */
export async function addJob(stack, name, node, { seconds = 3600, ...spec } = {}) {
  const container = { command: ['sleep', String(seconds)] };
  const { metadata } = await stack.addPod(name, node, { restartPolicy: 'Never', container, ...spec });
  await until(async () => (await stack.kube.find(Pods, metadata)).status.phase !== 'Pending', name);
}

export function finishJob(stack, name) {
  const status = { phase: 'Succeeded' };
  return stack.kube.patch(Pods, { namespace: 'default', name }, { status }, { subresource: 'status' });
}

export async function recordOf(stack, name) {
  return JSON.parse((await stack.node(name)).metadata.annotations?.[RECORD] ?? 'null');
}

export const rebootsOf = (machines) => machines.map(({ reboots = 0 }) => reboots);
export const outcomesOf = (rows) => rows.map(({ name, outcome }) => `${name} ${outcome}`);

/** For a test that must act during a boot. The boot lasts until `endBoots`. */
export const SLOW_BOOT = { bootMs: 600_000 };
export const endBoots = (machines) => machines.forEach((machine) => (machine.bootMs = 0));
