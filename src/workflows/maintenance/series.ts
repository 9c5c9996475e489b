import type { ParsedInput } from '../../contracts/catalogue.js';
import { showsItsEffect } from '../../contracts/maintenance.js';
import { formatSelector } from '../../contracts/selectors.js';
import { canonical } from '../../contracts/text.js';
import { shortHash } from '../engine/child.js';
import { Run } from '../engine/run.js';

export const CLOSE_SERIES = { activity: 'slipwayCloseSeries', title: 'Record the success on the nodes' } as const;

/** Equal for the same action and outcome on the same choice of nodes. Empty for a driver or a layout, which a node that has it never gets again. */
export function workOf({
  action,
  expect,
  nodes,
  nodeSelector,
}: Pick<ParsedInput<'maintainNodes'>, 'action' | 'expect' | 'nodes' | 'nodeSelector'>): string {
  if (showsItsEffect(action)) return '';
  const chosen = [nodes && [...new Set(nodes)].sort(), nodeSelector && formatSelector(nodeSelector).split(',').sort()];
  return shortHash(
    JSON.stringify([action, chosen, expect && canonical(expect)], (_, value: unknown) =>
      value === false ? undefined : value,
    ),
  );
}

/** After a success of the whole work, its next start is new work. */
export async function closeSeries(run: Run): Promise<void> {
  const { pins, leftOut } = run.origin;
  if (!pins.work || pins.partOf === 'maintenance' || leftOut?.deferred.length) return;
  await run.cleanUp(CLOSE_SERIES, { work: pins.work, success: pins.partOf ? 'cluster' : 'whole' });
}
