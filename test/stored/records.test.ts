// records.jsonl holds what 0.2.0 wrote to clusters while its own tests ran: enough records to show every field.
import { expect, it } from 'vitest';
import { TIME_SLICING_ANNOTATION, timeSlicingOf } from '../../src/activities/cluster/gpus/sharing.js';
import { parseClaims } from '../../src/activities/cluster/gpus/stack/claims.js';
import { parseRecord } from '../../src/activities/cluster/gpus/stack/record.js';
import { stateOf, toAnnotations } from '../../src/activities/cluster/nodes/state.js';
import { exclusionRecord } from '../../src/activities/gpu/plugin/exclusions.js';
import { upgradeRecord } from '../../src/activities/gpu/plugin/upgrade-record.js';
import { queueRecord } from '../../src/activities/ops/lock-queue.js';
import { lockRecord } from '../../src/activities/ops/lock.js';
import { purgedRecord } from '../../src/activities/purge/purged-nodes.js';
import { storedLines } from '../support/stored.js';

const records = storedLines('0.2.0', 'records');
const annotations = records.flatMap((record) => Object.entries(record.annotations ?? {}));
const configMaps = records.filter(({ data }) => data);

const inState = (part) => (object) => toAnnotations({ [part]: stateOf(object, part)[part] });
const through = (record) => (object) => record.toAnnotations(record.read(object));

/** Each reads a record, and writes again what it has read. */
const ROUND_TRIPS = {
  'slipway.dev/claim': inState('claim'),
  'slipway.dev/maintenance': inState('maintenance'),
  'slipway.dev/gpu-repair': inState('repair'),
  [TIME_SLICING_ANNOTATION]: (template) => ({ [TIME_SLICING_ANNOTATION]: JSON.stringify(timeSlicingOf(template)) }),
  [lockRecord.key]: through(lockRecord),
  [queueRecord.key]: through(queueRecord),
  [exclusionRecord.key]: through(exclusionRecord),
  [upgradeRecord.key]: through(upgradeRecord),
};

it('has a stored sample of each annotation', () => {
  expect(new Set(annotations.map(([key]) => key))).toEqual(new Set(Object.keys(ROUND_TRIPS)));
});

it.each(annotations)('opens the annotation %s whole', (key, text) => {
  expect(JSON.parse(ROUND_TRIPS[key]({ metadata: { name: 'a', annotations: { [key]: text } } })[key])).toEqual(
    JSON.parse(text),
  );
});

it.each(configMaps)('opens the ConfigMap $name whole', ({ name, labels, data }) => {
  const object = { metadata: { name, labels }, data };
  if (data.spec)
    expect(parseRecord(object)).toMatchObject({ spec: JSON.parse(data.spec), conditions: JSON.parse(data.conditions) });
  else if (data.claims) expect(parseClaims(object)).toEqual(JSON.parse(data.claims));
  else expect(purgedRecord.toData(purgedRecord.read(object))).toEqual(data);
});
