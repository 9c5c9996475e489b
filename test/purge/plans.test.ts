import fc from 'fast-check';
import { expect, it } from 'vitest';
import { findMember, parseMembers } from '../../src/activities/cluster/control-plane/etcd.js';
import { guardQuorum } from '../../src/activities/purge/guards.js';
it('member ids keep all 64 bits', () => {
  fc.assert(
    fc.property(
      fc.bigInt(1n, 2n ** 64n - 1n),
      (id) => parseMembers(`{"members":[{"ID":${id}}]}`)[0].id === id.toString(16),
    ),
  );
});

// The first member leaves. + is healthy, - is down, and l is a learner.
it.each([
  ['-++', true],
  ['+++', true],
  ['++', true],
  ['-+++-', true],
  ['l+', true],
  ['+', false],
  ['-+', false],
  ['++-', false],
  ['-++-', false],
  ['+++--', false],
  ['+l', false],
])('removing from the etcd %s is safe: %s', (states, isSafe) => {
  const members = [...states].map((state, index) => ({
    name: `m${index}`,
    isHealthy: state !== '-',
    isLearner: state === 'l',
  }));
  const guard = () => guardQuorum(members, members[0]);
  if (isSafe) expect(guard).not.toThrow();
  else expect(guard).toThrow('no quorum');
});

it("a member is found by name or address, but never another node's", () => {
  const members = [
    { id: '1', name: 'a', peerHosts: ['10.0.0.1'] },
    { id: '2', name: '', peerHosts: ['10.0.0.2'] },
  ];
  expect([
    findMember(members, 'a', [], []),
    findMember(members, 'b', ['10.0.0.2'], []),
    findMember(members, 'c', [], []),
  ]).toEqual([...members, undefined]);
  expect(() => findMember(members, 'a', ['10.0.0.2'], [])).toThrow('Remove the right member');
  expect(() => findMember(members, 'b', ['10.0.0.1'], [{ metadata: { name: 'a' } }])).toThrow(
    'Remove the right member',
  );
});
