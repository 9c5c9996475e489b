import { expect, it } from 'vitest';
import { whyNotInService } from '../../src/activities/cluster/nodes/gate.js';
import { NO_SIGNS } from '../../src/activities/cluster/nodes/signs.js';
import { stateOf, toAnnotations } from '../../src/activities/cluster/nodes/state.js';

const RECORD = { workflowId: 'patch/a', series: 's', state: 'active', gpus: 8 };

function nodeWith({ ready = 'True', maintenance = RECORD, annotations }) {
  return {
    metadata: { name: 'a', annotations: { ...toAnnotations({ maintenance }), ...annotations } },
    spec: { unschedulable: true },
    status: { conditions: [{ type: 'Ready', status: ready }] },
  };
}

const UPDATING = { annotations: { 'machineconfiguration.openshift.io/state': 'Working' } };
const BEGUN = { maintenance: { ...RECORD, hasBegun: true } };

it.each([
  ['verified', BEGUN, { usable: 8 }, undefined],
  ['verified', BEGUN, { usable: 7 }, 'Gpus'],
  ['verified', { ready: 'False' }, { usable: 8 }, 'NodeReady'],
  ['verified', BEGUN, { usable: 8, promised: 9 }, 'Gpus'],
  ['verified', BEGUN, { usable: 8, fault: 'Xid 64' }, 'Fault'],
  ['verified', BEGUN, { usable: 8, lostNics: '3 of 4 rdma/ib' }, 'Nics'],
  ['returned', { maintenance: null }, { usable: 8, promised: 8 }, undefined],
  ['returned', { maintenance: null }, { usable: 8, lacksTest: true }, 'GpuTest'],
  ['unchanged', { maintenance: { ...RECORD, isRepair: true } }, { usable: 8 }, 'Unverified'],
  ['verified', UPDATING, { usable: 8 }, 'OtherTool'],
  ['unchanged', {}, { usable: 0 }, undefined],
  ['unchanged', BEGUN, { usable: 8 }, 'Unverified'],
  ['unchanged', { maintenance: { ...RECORD, reason: 'an earlier run failed' } }, { usable: 8 }, 'Unverified'],
  ['unchanged', UPDATING, { usable: 8 }, 'OtherTool'],
  ['gpusReady', {}, { usable: 1 }, undefined],
  ['gpusReady', { maintenance: null }, { usable: 0 }, 'Gpus'],
  ['gpusReady', {}, { usable: 8, lacksTest: true }, 'GpuTest'],
  ['override', { ...BEGUN, ...UPDATING, ready: 'False' }, { usable: 0 }, undefined],
])('judges a node that is to return as %s: %j, with the GPUs %j', (grounds, facts, gpus, code) => {
  const node = nodeWith(facts);
  expect(whyNotInService(stateOf(node), node, gpus, grounds, NO_SIGNS)?.code).toBe(code);
});

it('fails on an unreadable record only for a caller that needs that record', () => {
  const node = nodeWith({ annotations: { 'slipway.dev/claim': '{"version":9}' } });
  expect(stateOf(node, 'maintenance')).toMatchObject({ claim: undefined, maintenance: RECORD });
  expect(() => stateOf(node, 'claim')).toThrow('slipway.dev/claim of a is not a record');
});
