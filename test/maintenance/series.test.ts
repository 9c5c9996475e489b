import fc from 'fast-check';
import { expect, it } from 'vitest';
import {
  findUnfinishedSeries,
  noteSuccess,
  replaceRecord,
  visitOf,
} from '../../src/activities/cluster/nodes/series.js';
import { toAnnotations } from '../../src/activities/cluster/nodes/state.js';

const HOUR = 3_600_000;
const change = (node, changeOf) => ({
  ...node,
  metadata: { name: 'a', annotations: { ...node.metadata.annotations, ...toAnnotations(changeOf(node)) } },
});
const record = (series, hour, more) => ({
  workflowId: 'id',
  series,
  work: 'reboot',
  state: 'done',
  at: new Date(hour * HOUR).toISOString(),
  ...more,
});
const nodeWith = (...records) =>
  records.reduce((node, one) => change(node, (live) => replaceRecord(live, one)), { metadata: { name: 'a' } });

it('remembers that a series is done, whatever other maintenances come after it', () => {
  const other = fc.record({
    state: fc.constantFrom('waiting', 'active', 'done', 'failed'),
    bootId: fc.option(fc.uuid(), { nil: undefined }),
  });
  fc.assert(
    fc.property(fc.array(other, { maxLength: 30, size: 'max' }), (others) => {
      const node = nodeWith(record('first', 0), ...others.map((one, index) => record(`other-${index}`, 1, one)));
      expect(visitOf(node, 'first').isDone).toBe(true);
    }),
  );
});

it.each([
  ['an unfinished series', [record('s', 0)], 71, 's'],
  ['none after three days', [record('s', 0)], 72, undefined],
  ['none for other work', [record('s', 0, { work: 'other' })], 1, undefined],
  ['none once a later one has succeeded', [record('s', 0), record('t', 1, { success: 'whole' })], 2, undefined],
  ['a series whose first node failed after its reboot', [record('s', 0, { state: 'failed', bootId: 'b' })], 1, 's'],
])('finds %s', (_, records, hour, series) => {
  expect(findUnfinishedSeries([nodeWith(...records)], 'reboot', hour * HOUR, false)).toBe(series);
});

it("leaves a cluster's success open for its roll-out, until all clusters have succeeded", () => {
  const after = (success) =>
    change(nodeWith(record('s', 0), record('t', 1, { work: 'other' })), (node) => noteSuccess(node, 'reboot', success));
  const found = (success) =>
    [false, true].map((isInRollOut) => findUnfinishedSeries([after(success)], 'reboot', HOUR, isInRollOut));
  expect([found('cluster'), found('whole')]).toEqual([
    [undefined, 's'],
    [undefined, undefined],
  ]);
});
