// The shared mechanisms, in small activities of the test's own on a real Temporal server and a real control plane.
import { existsSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { inspect } from 'node:util';
import { CoreV1Api } from '@kubernetes/client-node';
import { describe, expect, it } from 'vitest';
import { z } from 'zod';
import { defineActivity } from '../../src/activities/ops/activity.js';
import { forEachHost, NodeTurns } from '../../src/activities/ops/node-by-node.js';
import { OURS } from '../../src/activities/ops/ownership.js';
import { TASK_LABEL } from '../../src/activities/ops/writer.js';
import { kubeConfigFor } from '../../src/activities/runtime/kube-config.js';
import { waitUntil } from '../../src/activities/runtime/wait.js';
import { target, timeout } from '../../src/contracts/cluster.js';
import { BUG_LOG_MESSAGE, Failure } from '../../src/contracts/failures.js';
import { ANY_PATH } from '../../src/credentials/policy.js';
import { generateKey, seal } from '../../src/credentials/sealing.js';
import { ConfigMaps, Nodes } from '../../src/kube/objects.js';
import { aNode, namesOf } from '../support/objects.js';
import { asOwnWorkflow, withOwnWorker } from '../support/own-worker.js';
import { logged } from '../support/runtime.js';
import { useStack } from '../support/use-stack.js';

const stack = useStack({ worker: false });
const schema = z.strictObject({ ...target, timeout: timeout('1h') });

/** Resolves with the activity's result, or with its failure. */
function runActivity(work, input = {}, workflowId = undefined) {
  const activities = {
    test: defineActivity(schema, async (attempt) => ({ summary: '', ...(await work(attempt)) }))(ANY_PATH),
  };
  const use = (call) => call('test', input, workflowId).catch((error) => ({ failure: error.cause.cause }));
  return asOwnWorkflow(stack, 'admin', use, activities);
}

const logOf = (id, message) => logged.filter((entry) => entry.meta?.workflowId === id && entry.message === message);
const configMap = (name) => ({ metadata: { name, namespace: 'default', labels: OURS } });
const creation = (name) => ({ action: 'created', kind: 'ConfigMap', namespace: 'default', name });
const ours = async () =>
  namesOf(await stack.kube.list({ kind: ConfigMaps, labelSelector: 'app.kubernetes.io/managed-by=slipway' }));

describe('the writer', () => {
  /** It never looks at dryRun. */
  async function writeEveryWay({ writer }) {
    await writer.send(creation('sent'), (client) => client.create(ConfigMaps, configMap('sent')));
    await writer.perform(creation('performed'), (client) => client.create(ConfigMaps, configMap('performed')));
    await writer.bookkeep('record', (client) => client.create(ConfigMaps, configMap('kept')));
    await writer.preview.create(ConfigMaps, configMap('previewed'));
  }

  it('reports each change, and logs each write with the workflow id', async () => {
    const { changes } = await runActivity(writeEveryWay, {}, 'writes');
    expect(await ours()).toEqual(['kept', 'performed', 'sent']);
    expect(changes).toEqual([creation('sent'), creation('performed')]);
    const objects = logOf('writes', 'Changed the cluster').map(({ meta }) => meta.object);
    expect(new Set(objects)).toEqual(new Set(['sent', 'performed', 'kept'].map((name) => `ConfigMap default/${name}`)));
  });

  it('reports the same changes in a dry run, and makes none', async () => {
    const { changes } = await runActivity(writeEveryWay, { dryRun: true });
    expect(changes).toEqual([creation('sent'), creation('performed')]);
    expect(stack.proxy.writes()).toEqual([]);
  });

  it('starts no pod in a dry run that could change its host', async () => {
    const containers = [{ name: 'task', image: 'task', volumeMounts: [{ name: 'host', mountPath: '/etc' }] }];
    const metadata = { name: 'task', namespace: 'default', labels: { [TASK_LABEL]: 'x' } };
    const pod = { metadata, spec: { containers, volumes: [{ name: 'host', hostPath: { path: '/etc' } }] } };
    const { failure } = await runActivity(({ writer }) => writer.createReadOnlyPod(pod), { dryRun: true });
    expect(failure.message).toContain('This is a bug');
    expect(stack.proxy.writes()).toEqual([]);
  });

  it('gives the reader no way to write', async () => {
    const request = {
      method: 'POST',
      path: '/api/v1/namespaces/default/configmaps',
      body: configMap('smuggled'),
      action: 'write',
    };
    await runActivity(({ kube }) => kube.text(request).then(() => {}));
    expect(stack.proxy.requests.map(({ method }) => method)).toEqual(['GET']);
  });
});

describe('work on one node after another', () => {
  it('skips a dead node, and goes on after a retry where it was', async () => {
    await Promise.all([...['a', 'b', 'c'].map((name) => stack.addNode(name)), stack.addDeadNode('ab')]);
    // A node that is younger than the step, by the second, would count as new.
    await sleep(1000);
    const visits = [];
    const { changes } = await runActivity(async (attempt) => {
      async function run({ metadata: { name } }) {
        visits.push(name);
        if (visits.length === 2) throw new Failure('Unreachable', 'Lost', 'lost', { retry: 'untilDeadline' });
      }
      await forEachHost(attempt, await attempt.kube.list({ kind: Nodes }), { kind: 'Visit', run });
    });
    expect(visits).toEqual(['a', 'b', 'b', 'c']);
    expect(changes).toEqual([{ action: 'skipped', kind: 'Visit', name: 'ab', detail: 'its kubelet does not report' }]);
  });

  it("does not let other nodes' progress extend a stuck node's deadline", async () => {
    const deadlines = [];
    await runActivity(async (attempt) => {
      const turns = new NodeTurns(attempt, 'a test');
      for (const window of [['stuck', 'a'], ['stuck', 'b'], ['b']]) {
        turns.update(window.map((name) => aNode(name)));
        deadlines.push(attempt.deadline.time);
        await sleep(10);
      }
    });
    expect(deadlines[1]).toBe(deadlines[0]);
    expect(deadlines[2]).toBeGreaterThan(deadlines[0]);
  });
});

describe('a bug', () => {
  const SECRET = 'hunter2hunter2';
  function buggy() {
    return JSON.parse(`{"token":${SECRET}}`);
  }

  async function inAWatch(attempt) {
    const keep = ({ metadata }) => metadata.name === 'late' && buggy();
    await waitUntil(attempt, { objects: { kind: ConfigMaps, namespace: 'default', keep } }, async () => {
      await stack.apply({ apiVersion: 'v1', kind: 'ConfigMap', ...configMap('late') });
      return { waitingFor: 'the bug' };
    });
  }

  it.each([
    ['in an activity', buggy],
    ['in the filter of a watch', inAWatch],
    [
      'in the background',
      (attempt) => (
        attempt.inBackground(sleep(1).then(buggy)),
        waitUntil(attempt, {}, () => ({ waitingFor: 'the bug' }))
      ),
    ],
  ])('%s fails the step at once, and leaves its stack and no data in the log', async (id, work) => {
    const { failure } = await runActivity(work, {}, id);
    expect(failure).toMatchObject({
      type: 'Unsupported',
      nonRetryable: true,
      message: expect.stringContaining('This is a bug in Slipway (SyntaxError'),
      details: [{ reason: 'InternalError' }],
    });
    const entries = logOf(id, BUG_LOG_MESSAGE);
    expect(entries).toHaveLength(1);
    expect(entries[0].meta.stack).toMatch(/^SyntaxError: Unexpected token[^]*at buggy /);
    expect(inspect([logged, failure], { depth: 6, maxArrayLength: null })).not.toContain(SECRET.slice(0, 6));
  });

  it('is not what a body that breaks off is taken for', async () => {
    const breakOff = ({ response }) =>
      response.writeHead(200, { 'Content-Length': 100 }).write('{', () => response.destroy());
    const rule = stack.proxy.inject(() => true, breakOff, 3);
    const { failure } = await runActivity(({ kube }) => kube.list({ kind: Nodes }).then(() => {}));
    expect({ failure, hits: rule.hits }).toEqual({ failure: undefined, hits: 3 });
  });
});

describe('a run that cannot be queried', () => {
  const start = (workflow, taskQueue) => stack.begin(workflow, { nodes: ['a'] }, { taskQueue });

  it('says that no worker runs', async () => {
    expect((await (await start('cordon', 'unserved')).status()).stalled).toContain('No Temporal worker responds');
  });

  it.each([
    ['cordon', 'its workflow task keeps failing'],
    ['uncordon', 'the handler broke'],
  ])('says what else is wrong with %s, and is not taken for paused', (workflow, cause) =>
    withOwnWorker(stack, {}, async (taskQueue) => {
      const run = await start(workflow, taskQueue);
      await expect.poll(async () => (await run.status()).stalled).toContain(cause);
      await expect(run.retry()).rejects.toThrow(cause);
    }),
  );
});

describe("kubeConfigFor, in a user's own activity,", () => {
  const listNodes =
    (policy) =>
    async ({ cluster }) => {
      const config = await kubeConfigFor(cluster, { policy });
      return namesOf((await config.makeApiClient(CoreV1Api).listNode()).items);
    };
  const use = (cluster, policy = ANY_PATH) =>
    asOwnWorkflow(stack, 'admin', (call) => call('listNodes', { cluster }).catch((error) => error.cause.cause), {
      listNodes: listNodes(policy),
    });
  const fileOf = (user) => stack.file('own.json', JSON.stringify(stack.config({ user })));

  it('gives client-node a sealed kubeconfig, at an address that the certificate lacks', async () => {
    await stack.addNode('a');
    const { publicKey, privateKey } = await generateKey();
    const sealed = await seal(JSON.stringify(stack.config()), [publicKey]);
    expect(await use({ sealed, server: 'localhost' }, { sealKeyFiles: [stack.file('key', privateKey)] })).toEqual([
      'a',
    ]);
  });

  it('keeps an impersonated group, and refuses those that client-node would join', async () => {
    const as = (groups) => ({ kubeconfig: fileOf({ token: stack.tokens.admin, as: 'someone', 'as-groups': groups }) });
    expect(await use(as(['system:masters']))).toEqual([]);
    expect(await use(as(['system:masters', 'other']))).toMatchObject({ type: 'Unsupported', nonRetryable: true });
  });

  it("stays within the worker's policy", async () => {
    const failure = await use({ kubeconfig: stack.kubeconfigOf('admin') }, { allowedDirs: [`${stack.dir}/cluster`] });
    expect(failure).toMatchObject({ type: 'AccessDenied', message: expect.stringContaining('SLIPWAY_ALLOWED_DIRS') });
  });

  it.each(['azure', 'gcp', 'exec', 'oidc'])('runs no command of the auth provider %s', async (name) => {
    const mark = `${stack.dir}/ran-${name}`;
    const config = {
      'cmd-path': 'touch',
      'cmd-args': mark,
      exec: { command: 'touch', args: [mark] },
      'id-token': stack.tokens.admin,
    };
    const outcome = await use({ kubeconfig: fileOf({ 'auth-provider': { name, config } }) });
    expect(outcome).toMatchObject(name === 'oidc' ? [] : { type: 'Unsupported' });
    expect(existsSync(mark)).toBe(false);
  });
});
