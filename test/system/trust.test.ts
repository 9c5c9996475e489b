import { chmodSync, cpSync, existsSync, mkdirSync, symlinkSync } from 'node:fs';
import { describe, expect, it, vi } from 'vitest';
import { generateKey, seal } from '../../src/credentials/sealing.js';
import { connect, resolveSecret } from '../../src/kube/access.js';
import { Nodes } from '../../src/kube/objects.js';
import { KubeReader } from '../../src/kube/reader.js';
import { slipway } from '../support/processes.js';
import { blocked, textOf } from '../support/stack.js';
import { useStack } from '../support/use-stack.js';

const [oldKey, newKey, strangerKey] = await Promise.all([generateKey(), generateKey(), generateKey()]);

const stack = useStack({
  worker({ dir, plane, tokens }) {
    for (const folder of ['allowed', 'allowed-not', 'account']) mkdirSync(`${dir}/${folder}`);
    cpSync(plane.pki('ca.crt'), `${dir}/account/ca.crt`);
    stack.file('account/token', tokens.admin);
    return {
      SLIPWAY_ALLOWED_DIRS: `${dir}/allowed`,
      SLIPWAY_SEAL_KEY_FILE: stack.file('keys', `# old\r\n${oldKey.privateKey}\r\n${newKey.privateKey}\r\n`),
      SLIPWAY_SECRETS_NAMESPACES: 'default',
      SLIPWAY_ALLOW_IN_CLUSTER: 'true',
      SLIPWAY_SERVICE_ACCOUNT_DIR: `${dir}/account`,
      KUBERNETES_SERVICE_HOST: '127.0.0.1',
      KUBERNETES_SERVICE_PORT: String(plane.port),
    };
  },
});

const config = (parts) => JSON.stringify(stack.config(parts));
const reaches = async (cluster) => expect((await stack.run('waitForApi', { cluster })).version).toMatch(/^v1/);
const refusal = (cluster) => stack.failureOf('waitForApi', { cluster });
const storeSecret = (name, stringData) =>
  stack.apply({ apiVersion: 'v1', kind: 'Secret', metadata: { name, namespace: 'default' }, stringData });
const { signal } = new AbortController();

describe('references', () => {
  it('open a value sealed to either key, and no other', async () => {
    for (const { publicKey } of [oldKey, newKey]) await reaches({ sealed: await seal(config(), [publicKey]) });
    expect(await refusal({ sealed: await seal(config(), [strangerKey.publicKey]) })).toMatchObject({
      type: 'AccessDenied',
      reason: 'CannotUnseal',
    });
  });

  it('give no schedule to a value that is sealed to another key', async () => {
    const cluster = { sealed: await seal(config(), [strangerKey.publicKey]) };
    await expect(stack.slipway.schedule({ cluster, monitoring: {} })).rejects.toMatchObject({ reason: 'CannotUnseal' });
  });

  it("wait for Cluster API's Secret, and take another key", async () => {
    const run = await stack.begin('waitForApi', {
      cluster: { secret: { namespace: 'default', name: 'gpu-kubeconfig' } },
    });
    await blocked(run, 'SecretMissing');
    await storeSecret('gpu-kubeconfig', { value: config(), other: config() });
    await run.result();
    await reaches({ secret: { namespace: 'default', name: 'gpu-kubeconfig', key: 'other' } });
    expect(textOf(await stack.history(run))).not.toContain(stack.tokens.admin);
  });

  it("reach the worker's own cluster", () => reaches({ inCluster: true }));

  it('leave their context in the commands that a run prints', async () => {
    await stack.addNode('a');
    await stack.run('deployDevicePlugin', { cluster: { inCluster: true } });
    const env = { ...stack.env, SLIPWAY_SEAL_TO: newKey.publicKey };
    const { stdout } = await slipway(['uninstall', '--kubeconfig', stack.kubeconfigOf('uninstall')], { env }).done;
    expect(stdout).toMatch(/remove-device-plugin --kubeconfig \S+ --context default$/m);
  });

  it('are sealed by the CLI itself when it has the public key, and a rerun with a new credential joins', async () => {
    const env = { ...stack.env, SLIPWAY_SEAL_TO: newKey.publicKey };
    const start = async (user, ...flags) => {
      const kubeconfig = stack.file(
        `job-${user}`,
        config({ user: { tokenFile: stack.file(user, stack.tokens[user]) } }),
      );
      return slipway(['untaint', '--kubeconfig', kubeconfig, '--detach', '--json', ...flags], { env }).done;
    };
    const first = JSON.parse((await start('untaint')).stdout);
    expect(JSON.parse((await start('admin')).stdout)).toMatchObject({ id: first.id, joined: true });
    const other = await start('admin', '--taints', 'other');
    expect([other.code, JSON.parse(other.stdout).failure.reason]).toEqual([1, 'InputDiffers']);

    await stack.addControlPlaneNode('cp');
    const run = await stack.slipway.attach(first.id);
    expect((await run.result()).counts.configured).toBe(1);
    expect(textOf(await stack.history(run))).not.toMatch(new RegExp(`${stack.tokens.untaint}|/job-untaint`));
  });

  it('come from keygen and seal', async () => {
    const keyFile = `${stack.dir}/made.key`;
    const publicKey = (await slipway(['keygen', '-o', keyFile]).done).stdout.trim();
    expect((await slipway(['keygen', '-o', keyFile]).done).code).toBe(2);
    const sealed = (await slipway(['seal', '--to', `${publicKey},${oldKey.publicKey}`], { stdin: config() }).done)
      .stdout;
    expect(Buffer.from(await resolveSecret({ sealed }, { sealKeyFiles: [keyFile] }, signal)).toString()).toBe(config());
    const viaCli = await slipway(['wait-for-api', '--sealed', stack.file('sealed', sealed)], { env: stack.env }).done;
    expect(viaCli.code).toBe(0);
  });
});

describe('the worker', () => {
  const denied = (setting) => ({
    type: 'AccessDenied',
    reason: 'WorkerPolicy',
    message: expect.stringContaining(setting),
  });

  it('confines paths, links resolved, without telling which files exist', async () => {
    await reaches({ kubeconfig: stack.file('allowed/ok', config()) });
    const outside = stack.file('allowed-not/config', config());
    symlinkSync(outside, `${stack.dir}/allowed/link`);
    const paths = [
      outside,
      `${stack.dir}/absent`,
      `${stack.dir}/allowed/link`,
      `${stack.dir}/allowed/../allowed-not/config`,
      `${stack.dir}/allowed/ok:${outside}`,
      stack.file('allowed/names-a-file', config({ user: { tokenFile: '../account/token' } })),
    ];
    for (const kubeconfig of paths) expect(await refusal({ kubeconfig })).toMatchObject(denied('SLIPWAY_ALLOWED_DIRS'));
  });

  it('takes no file for a secret where no directory is allowed', async () => {
    await expect(resolveSecret({ file: '/proc/self/environ' }, {})).rejects.toThrow('SLIPWAY_ALLOWED_DIRS');
  });

  it('runs no program and reads no file for a sealed or Secret kubeconfig', async () => {
    const command = stack.file('allowed/plugin', '#!/bin/sh\ntouch "$0.ran"');
    chmodSync(command, 0o755);
    const withExec = config({ user: { exec: { apiVersion: 'client.authentication.k8s.io/v1beta1', command } } });
    const withFile = config({ user: { tokenFile: stack.file('allowed/token', stack.tokens.admin) } });
    await storeSecret('supplied', { withExec, withFile });
    for (const [key, text, setting] of [
      ['withExec', withExec, 'KUBECONFIG_EXEC'],
      ['withFile', withFile, 'KUBECONFIG_FILES'],
    ]) {
      expect(await refusal({ sealed: await seal(text, [newKey.publicKey]) })).toMatchObject(denied(setting));
      expect(await refusal({ secret: { namespace: 'default', name: 'supplied', key } })).toMatchObject(denied(setting));
    }
    expect(existsSync(`${command}.ran`)).toBe(false);

    const policy = {
      sealKeyFiles: [`${stack.dir}/keys`],
      allowKubeconfigExec: true,
      allowKubeconfigFiles: true,
      allowedDirs: [`${stack.dir}/allowed`],
    };
    const list = async (text) =>
      new KubeReader(connect({ sealed: await seal(text, [newKey.publicKey]) }, policy, signal)).list({ kind: Nodes });
    expect(await list(withFile)).toEqual([]);
    await expect(list(withExec)).rejects.toThrow('did not print');
    expect(existsSync(`${command}.ran`)).toBe(true);
  });

  it('keeps its own cluster, Secrets and variables to itself until told otherwise', async () => {
    const list = (cluster) => new KubeReader(connect(cluster, {}, signal)).list({ kind: Nodes });
    await expect(list({ inCluster: true })).rejects.toMatchObject(denied('SLIPWAY_ALLOW_IN_CLUSTER'));
    await expect(list({ secret: { namespace: 'default', name: 'a' } })).rejects.toMatchObject(
      denied('SLIPWAY_SECRETS_NAMESPACES'),
    );
    expect(await refusal({ secret: { namespace: 'kube-system', name: 'a' } })).toMatchObject(denied('kube-system'));
    await expect(resolveSecret({ env: 'HOME' }, {}, signal)).rejects.toMatchObject(denied('SLIPWAY_SECRET_'));
    vi.stubEnv('SLIPWAY_SECRET_TOKEN', 'abc');
    expect(String(await resolveSecret({ env: 'SLIPWAY_SECRET_TOKEN' }, {}, signal))).toBe('abc');
  });

  it('of a job opens only the context of its own run', async () => {
    const both = stack.config();
    both.contexts.push({ ...both.contexts[0], name: 'production' });
    const kubeconfig = stack.file('both', JSON.stringify(both));
    const job = slipway(['untaint', '--kubeconfig', kubeconfig, '--local-worker', '--id', 'job'], { env: stack.env });
    await job.says('to join');
    const { taskQueue } = await (await stack.slipway.attach('job')).launch();
    for (const cluster of [{ kubeconfig, context: 'production' }, { kubeconfig: stack.kubeconfigOf('admin') }]) {
      await expect((await stack.begin('waitForApi', { cluster }, { taskQueue })).result()).rejects.toMatchObject({
        reason: 'WorkerPolicy',
      });
    }
    await job.kill('SIGINT');
  });

  it("never quotes a file's content", async () => {
    const files = [
      'root:hunter2:0:0',
      'users:\n  - user: hunter2',
      'current-context: hunter2\ncontexts: [{name: a}]',
      'a: *hunter2',
      'a: "hunter2',
    ];
    const failures = await Promise.all(
      files.map((content, index) => refusal({ kubeconfig: stack.file(`allowed/${index}`, content) })),
    );
    expect(failures.map(({ type }) => type)).toEqual(files.map(() => 'InvalidInput'));
    expect(failures.map(({ message }) => message).join()).not.toContain('hunter2');
  });
});
