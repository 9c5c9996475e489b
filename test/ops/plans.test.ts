import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { planWindow } from '../../src/activities/ops/node-by-node.js';
import { foreignOwner, OURS } from '../../src/activities/ops/ownership.js';
import { explainPod } from '../../src/activities/ops/pod-problem.js';
import { withoutData } from '../../src/activities/runtime/bugs.js';
import { Held } from '../../src/activities/runtime/held.js';
import { anEvent, aPod, CREATING, NO_IMAGE, NOW, RUNNING, secondsAgo } from '../support/objects.js';

it('a condition has held only since its last break', () => {
  fc.assert(
    fc.property(fc.array(fc.boolean(), { minLength: 1 }), fc.nat(5), (holds, ms) => {
      const held = holds.reduce((before, isHolding, now) => before.observe(isHolding ? ['x'] : [], now), new Held());
      const streak = holds.length - 1 - holds.lastIndexOf(false);
      expect(held.hasHeld('x', ms)).toBe(streak > ms);
    }),
  );
});

it('a window starts waiting nodes in order, up to its limit and never beyond', () => {
  fc.assert(
    fc.property(
      fc.array(fc.constantFrom('waiting', 'active', 'done')),
      fc.integer({ min: 1, max: 4 }),
      (stages, limit) => {
        const { active, starting, queued } = planWindow([...stages.keys()], (index) => stages[index], limit);
        const inStage = (stage) => [...stages.keys()].filter((index) => stages[index] === stage);
        expect(active).toEqual(inStage('active'));
        expect([...starting, ...queued]).toEqual(inStage('waiting'));
        if (starting.length > 0) expect(active.length + starting.length).toBeLessThanOrEqual(limit);
        if (queued.length > 0) expect(active.length + starting.length).toBeGreaterThanOrEqual(limit);
      },
    ),
  );
});

describe('a pod', () => {
  const crashed = (restartCount) => ({
    restartCount,
    state: { waiting: {} },
    lastState: { terminated: { exitCode: 1, message: 'a\nlast words\n' } },
  });
  const HANDLER = ['FailedCreatePodSandBox', 'no runtime for "nvidia" is configured'];
  it.each([
    ['that runs has no problem', {}, [], undefined],
    [
      'that is a finished task has none',
      { container: { state: { terminated: { exitCode: 0 } } }, spec: { restartPolicy: 'Never' } },
      [],
      undefined,
    ],
    [
      'that is terminating says so',
      { metadata: { deletionTimestamp: secondsAgo(0) } },
      [],
      { cause: 'Terminating', isFinal: false },
    ],
    [
      'with an unknown image is lost',
      { container: NO_IMAGE },
      [],
      { cause: 'ImagePull', detail: 'manifest unknown', isFinal: true },
    ],
    [
      'with a slow registry is not',
      { container: NO_IMAGE },
      [['Failed', 'Failed to pull: i/o timeout']],
      { cause: 'ImagePull', isFinal: false },
    ],
    [
      'that no node takes quotes the scheduler',
      { container: CREATING, status: { conditions: [{ type: 'PodScheduled', status: 'False', message: 'full' }] } },
      [],
      { cause: 'Unschedulable', detail: 'full' },
    ],
    [
      'waits for its init container',
      { container: CREATING, status: { initContainerStatuses: [{ name: 'check', ...RUNNING }] } },
      [],
      { cause: 'InitContainer' },
    ],
    [
      'without a runtime handler is lost',
      { container: CREATING },
      [HANDLER],
      { cause: 'RuntimeHandler', isFinal: true },
    ],
    [
      'is not lost by an old event',
      { container: CREATING },
      [[...HANDLER, { age: 60 }]],
      { cause: 'RuntimeHandler', isFinal: false },
    ],
    [
      'that pulls has passed its warnings',
      { container: CREATING },
      [HANDLER, ['Pulling', 'Pulling', { type: 'Normal' }]],
      { cause: 'Starting' },
    ],
    [
      'is not held up by a harmless warning',
      { container: CREATING },
      [['MissingClusterDNS', 'no DNS']],
      { cause: 'Starting' },
    ],
    [
      'may recover from one crash',
      { container: crashed(1) },
      [],
      { cause: 'Crashing', detail: 'exit code 1: last words', isFinal: false },
    ],
    ['that keeps crashing is lost', { container: crashed(2) }, [], { cause: 'Crashing', isFinal: true }],
  ])('%s', (_, options, events, expected) => {
    const pod = aPod('p', 'a', options);
    const ofPredecessor = anEvent(aPod('earlier', 'a'), 'FailedMount', 'hostPath type check failed');
    const problem = explainPod(pod, [...events.map((event) => anEvent(pod, ...event)), ofPredecessor], {
      freshSince: NOW - 1000,
    });
    expect(problem).toEqual(expected && expect.objectContaining(expected));
  });
});

it.each([
  ['nobody', {}, undefined],
  [
    'Slipway, by a label that beats the marks of a GitOps tool',
    { labels: { ...OURS, 'argocd.argoproj.io/instance': 'x' } },
    undefined,
  ],
  ['Argo CD', { labels: { 'argocd.argoproj.io/instance': 'x' } }, 'Argo CD'],
  [
    'Helm, whose mark beats our label',
    { labels: OURS, annotations: { 'meta.helm.sh/release-name': 'x' } },
    'Helm (release x)',
  ],
  [
    'cert-manager, also as its controller',
    {
      annotations: { 'cert-manager.io/certificate-name': 'x' },
      ownerReferences: [{ kind: 'Certificate', controller: true }],
    },
    'cert-manager',
  ],
  ['no Node, for a static pod', { ownerReferences: [{ kind: 'Node', controller: true }] }, undefined],
])('an object may belong to %s', (_, metadata, owner) => expect(foreignOwner({ metadata })).toBe(owner));

describe("a bug's message", () => {
  it.each([
    "Cannot read properties of undefined (reading 'spec')",
    'nodes.map is not a function',
    'Invalid time value',
  ])('is kept where it holds no data: %s', (message) => expect(withoutData(message)).toBe(message));

  it('never keeps a secret that the exception quotes', () => {
    const secret = fc.stringMatching(/^[a-zA-Z][\w+/-]{14,40}$/);
    const throwers = [
      (text) => JSON.parse(`{"token":${text}}`),
      (text) => BigInt(text),
      (text) => Buffer.alloc(text),
      (text) => new RegExp(`(${text}`),
      (text) => undefined[`${text}0`],
    ];
    fc.assert(
      fc.property(secret, fc.constantFrom(...throwers), (text, thrower) => {
        let message;
        try {
          thrower(text);
        } catch (error) {
          ({ message } = error);
        }
        fc.pre(message.includes(text.slice(0, 8)));
        expect(withoutData(message)).not.toContain(text.slice(0, 8));
      }),
    );
  });
});
