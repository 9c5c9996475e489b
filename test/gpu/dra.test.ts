import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { indexDra } from '../../src/activities/cluster/gpus/dra.js';
import {
  exclusionsOf,
  planExclusions,
  withExclusions,
  withoutExclusions,
} from '../../src/activities/gpu/plugin/exclusions.js';
import { pluginDaemonSet } from '../../src/activities/gpu/plugin/manifest.js';
import { parseSelector } from '../../src/contracts/selectors.js';
import { canonical } from '../../src/contracts/text.js';
import { selectsNode } from '../../src/kube/scheduling.js';
import { aDevice, aDeviceClass, aSlice, draDriver, DRIVER } from '../support/dra.js';
import { aNode } from '../support/objects.js';

const taint = (effect) => ({ key: 'gpu.nvidia.com/xid', effect });
const rule = (deviceSelector) => ({ spec: { deviceSelector, taint: taint('NoExecute') } });
const draOn = (objects) =>
  indexDra({
    resourceSlices: [aSlice('a')],
    deviceClasses: [aDeviceClass()],
    taintRules: [],
    daemonSets: [],
    ...objects,
  })(aNode('a'));
const half = (part, generation) => aSlice('a', 2, { part, generation, resourceSliceCount: 2 });

describe('the usable devices of a node', () => {
  it.each([
    ['are those of a whole pool', { resourceSlices: [half(0, 1), half(1, 1)] }, 4],
    ['are none while a slice is missing', { resourceSlices: [half(0, 1)] }, 0],
    [
      'are none while the newest generation is incomplete',
      { resourceSlices: [aSlice('a', 4, { part: 2 }), half(0, 2)] },
      0,
    ],
    [
      'leave out an older generation',
      { resourceSlices: [aSlice('a', 4), aSlice('a', 3, { part: 1, generation: 2 })] },
      3,
    ],
    [
      'leave out those with a taint that has an effect',
      {
        resourceSlices: [
          aSlice(
            'a',
            ['None', 'NoSchedule', 'NoExecute'].map((effect) => aDevice(effect, { taints: [taint(effect)] })),
          ),
        ],
      },
      1,
    ],
    ['leave out those that a rule taints', { taintRules: [rule({ pool: 'a', device: 'gpu-00' })] }, 1],
    [
      'ignore rules for others',
      { taintRules: [rule({ pool: 'b' }), rule({ driver: 'net.example' }), rule(undefined)] },
      2,
    ],
    [
      'leave out devices for virtual machines, and ways to cut a listed GPU',
      {
        resourceSlices: [
          aSlice('a', [
            aDevice('a'),
            aDevice('b', { type: 'vfio' }),
            aDevice('c', { type: 'mig', consumesCounters: [{}] }),
          ]),
        ],
        deviceClasses: [aDeviceClass(), aDeviceClass('mig.nvidia.com', 'mig')],
      },
      1,
    ],
    ['are none without a class', { deviceClasses: [aDeviceClass('mig.nvidia.com', 'mig')] }, 0],
    ['may have a class of any name', { deviceClasses: [aDeviceClass('ours')] }, 2],
    ['are none before the driver has published any', { resourceSlices: [], daemonSets: [draDriver()] }, 0],
  ])('%s', (_, objects, usable) => expect(draOn(objects).usable).toBe(usable));

  it('are claimed by the class of their type', () => {
    const resourceSlices = [aSlice('a', [aDevice('m', { type: 'mig' })])];
    expect([
      draOn({}).deviceClass,
      draOn({ resourceSlices, deviceClasses: [aDeviceClass('mig.nvidia.com', 'mig')] }).deviceClass,
    ]).toEqual([DRIVER, 'mig.nvidia.com']);
  });
});

it('takes a driver that serves only compute domains for no provider of GPUs', () => {
  const daemonSets = [draDriver(undefined, 'compute-domains', 'compute-domain-kubelet-plugin')];
  expect(draOn({ resourceSlices: [], daemonSets })).toBeUndefined();
});

it('exclusions keep exactly the wanted nodes, can be taken back, and do not change when planned again', () => {
  const labels = fc.record({ pool: fc.constantFrom('a', 'b'), zone: fc.constantFrom('x', 'y') }, { requiredKeys: [] });
  const selector = fc.constantFrom('pool=a', 'zone', 'pool=b,zone=x', '!pool', 'zone notin (x)');
  const nodes = fc.array(fc.record({ labels, isAvoided: fc.boolean() }), { maxLength: 6 });
  fc.assert(
    fc.property(nodes, fc.array(selector, { maxLength: 2 }), fc.option(selector), (hosts, avoid, nodeSelector) => {
      const asked = pluginDaemonSet({ name: 'plugin', namespace: 'n' }, { nodeSelector }, undefined);
      const all = hosts.map((host, index) => ({ ...aNode(`n${index}`, host), isAvoided: host.isAvoided }));
      const selectedBy = ({ spec }) => all.filter((node) => selectsNode(spec.template.spec, node));
      const [kept, avoided] = [false, true].map((is) => selectedBy(asked).filter(({ isAvoided }) => isAvoided === is));
      const deploy = (live) =>
        withExclusions(
          asked,
          planExclusions({ kept, avoided, selectors: avoid.map(parseSelector), earlier: exclusionsOf(live) }),
        );
      const live = deploy(undefined);
      expect(selectedBy(live)).toEqual(kept);
      expect(canonical(withoutExclusions(live))).toBe(canonical(asked));
      expect(canonical(deploy(live))).toBe(canonical(live));
    }),
  );
});
