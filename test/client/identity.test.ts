import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, expect, it } from 'vitest';
import { prepare } from '../../src/client/identity.js';

const dir = mkdtempSync(join(tmpdir(), 'slipway-test-'));
afterAll(() => rmSync(dir, { recursive: true }));

/** Two contexts behind one address, as a gateway gives them. */
function save(name) {
  const config = {
    'current-context': 'prod',
    clusters: [{ name: 'gateway', cluster: { server: 'https://gateway.test' } }],
    users: [{ name: 'me', user: { token: name } }],
    contexts: ['prod', 'staging'].map((context) => ({ name: context, context: { cluster: 'gateway', user: 'me' } })),
  };
  writeFileSync(join(dir, name), JSON.stringify(config));
  return join(dir, name);
}

it('compares inputs by their context, and not by their path or credential', async () => {
  const fingerprintOf = async (cluster) => (await prepare('waitForApi', { cluster })).fingerprint;
  const first = await fingerprintOf({ kubeconfig: save('a') });
  expect(await fingerprintOf({ kubeconfig: save('b'), context: 'prod' })).toBe(first);
  expect(await fingerprintOf({ kubeconfig: save('a'), context: 'staging' })).not.toBe(first);
});

it('looks for a roll-out that started before one of its kubeconfigs was written', async () => {
  const input = {
    workflow: 'waitForApi',
    clusters: [{ kubeconfig: save('early') }, { kubeconfig: join(dir, 'late') }],
  };
  const { defaultId } = await prepare('rollOut', input);
  save('late');
  expect((await prepare('rollOut', input)).storedIds).toEqual([defaultId]);
});
