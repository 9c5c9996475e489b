import { execFileSync } from 'node:child_process';
import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { connect } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, expect, it } from 'vitest';
import { Slipway } from '../../src/client.js';
import { temporalSettings } from '../../src/connection.js';
import { freePort } from '../../src/programs/daemon.js';
import { startTemporal } from '../../src/embedded/temporal-server.js';
import { killLaunched, slipway } from '../support/processes.js';
import { blocked, failureOf } from '../support/stack.js';
import { startTlsFront } from '../support/tls-front.js';

const dir = mkdtempSync(join(tmpdir(), 'slipway-test-'));
const servers = [];
afterAll(async () => {
  await Promise.all([killLaunched(), ...servers.map(({ daemon }) => daemon.stop())]);
  rmSync(dir, { recursive: true });
});

it('outlives a Temporal that is absent at its start and dies later, and says how it is', async () => {
  const [port, uiPort, health, metrics] = [await freePort(), await freePort(), await freePort(), await freePort()];
  const address = `127.0.0.1:${port}`;
  const worker = slipway(['worker'], {
    env: {
      TEMPORAL_ADDRESS: address,
      TEMPORAL_API_KEY: '',
      SLIPWAY_ALLOWED_DIRS: dir,
      SLIPWAY_HEALTH_ADDRESS: `127.0.0.1:${health}`,
      SLIPWAY_METRICS_ADDRESS: `127.0.0.1:${metrics}`,
    },
  });
  const status = async (path) => (await fetch(`http://127.0.0.1:${health}${path}`)).status;
  const start = async () => servers.unshift(await startTemporal({ dir, persistent: true, ports: [port, uiPort] }));
  await worker.says('Retrying');
  expect([await status('/healthz'), await status('/readyz')]).toEqual([200, 503]);
  await start();
  await expect.poll(() => status('/readyz')).toBe(200);

  const client = await Slipway.connect({ address });
  const run = await client.start('waitForApi', { cluster: { kubeconfig: join(dir, 'late') } });
  await blocked(run, 'FileMissing');
  const ending = failureOf(run);
  await servers[0].daemon.stop();
  await expect.poll(() => status('/readyz')).toBe(503);
  await start();
  await expect.poll(() => run.cancel().catch(() => false)).toBe(true);
  expect((await ending).name).toBe('RunCancelledError');
  await client.close();

  expect(await (await fetch(`http://127.0.0.1:${metrics}/metrics`)).text()).toMatch(
    /^temporal_worker_task_slots_available/m,
  );
  const { code, stderr } = await worker.kill('SIGTERM');
  const lines = stderr
    .trim()
    .split('\n')
    .map((line) => JSON.parse(line));
  expect([code, lines[0]]).toMatchObject([0, { level: 'info', message: 'Worker starting' }]);
});

it('connects by mutual TLS', async () => {
  const openssl = (line) => execFileSync('openssl', line.split(' '), { cwd: dir, stdio: 'ignore' });
  const newKey = 'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1';
  openssl(`${newKey} -subj /CN=ca -keyout ca.key -out ca.crt`);
  openssl(
    `${newKey} -subj /CN=leaf -keyout leaf.key -out leaf.crt -CA ca.crt -CAkey ca.key -addext subjectAltName=DNS:temporal.test -addext basicConstraints=CA:FALSE`,
  );
  servers.unshift(await startTemporal({ dir }));
  const [ca, cert, key] = ['ca.crt', 'leaf.crt', 'leaf.key'].map((file) => join(dir, file));
  const tls = {
    ca: readFileSync(ca),
    cert: readFileSync(cert),
    key: readFileSync(key),
    requestCert: true,
    ALPNProtocols: ['h2'],
  };
  const front = await startTlsFront(tls, () => connect(Number(servers[0].address.split(':')[1]), '127.0.0.1'));

  const server = {
    TEMPORAL_ADDRESS: front.address,
    TEMPORAL_TLS_SERVER_CA_CERT_PATH: ca,
    TEMPORAL_TLS_SERVER_NAME: 'temporal.test',
  };
  const env = { ...server, TEMPORAL_TLS_CLIENT_CERT_PATH: cert, TEMPORAL_TLS_CLIENT_KEY_PATH: key };
  const args = ['wait-for-api', '--kubeconfig', join(dir, 'late'), '--timeout', '300ms', '--local-worker'];
  expect((await slipway(args, { env }).done).stderr).toContain('TimedOut: waitForApi failed');
  expect((await slipway(args, { env: server }).done).stderr).toContain('No Temporal server responds');
  front.close();
});

it("reads Temporal Cloud's settings", () => {
  const env = {
    TEMPORAL_CONFIG_FILE: '/dev/null',
    TEMPORAL_ADDRESS: 'us-east-1.aws.api.temporal.io:7233',
    TEMPORAL_NAMESPACE: 'gpu.a1',
    TEMPORAL_API_KEY: 'key',
  };
  const settings = temporalSettings(env);
  expect(settings).toMatchObject({
    connection: { apiKey: 'key' },
    namespace: 'gpu.a1',
    uiUrl: 'https://cloud.temporal.io',
  });
  expect(settings.connection.tls).toBeTruthy();
});
