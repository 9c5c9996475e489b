import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { expect, it } from 'vitest';
import { parse } from 'yaml';
import { findProgram } from '../../src/programs/find.js';
import { CHART, podOf, render } from '../support/chart.js';
import { launch } from '../support/processes.js';
import { useStack } from '../support/use-stack.js';

const stack = useStack({ worker: false });
const kubectl = async (...args) =>
  launch(await findProgram('kubectl'), ['--kubeconfig', stack.plane.kubeconfig, ...args]).done;
const envOf = (objects) =>
  Object.fromEntries(podOf(objects).containers[0].env.map(({ name, ...rest }) => [name, rest.value ?? rest.valueFrom]));

const EVERYTHING = {
  temporal: {
    address: 'temporal:7233',
    apiKey: { existingSecret: 'cloud' },
    tls: { existingSecret: 'client', caSecret: 'ca', serverName: 'temporal.example.com' },
  },
  kubeconfigs: { existingSecret: 'files', namespaces: ['default'], clusterApi: true },
  sealKey: { existingSecret: 'keys' },
  notifyUrl: { existingSecret: 'hook' },
  ownCluster: { workflows: ['cordon', 'verifyGpu'] },
  extraEnv: [{ name: 'HELM_CACHE_HOME', value: '/tmp/own: "x"' }],
  podLabels: { team: 'gpu' },
  tolerations: [{ operator: 'Exists' }],
};

it('gives the workers no permission, token or empty setting by default', async () => {
  const objects = await render();
  expect(objects.map(({ kind }) => kind).sort()).toEqual(['Deployment', 'PodDisruptionBudget', 'ServiceAccount']);
  expect(podOf(objects).automountServiceAccountToken).toBe(false);
  expect(Object.keys(envOf(objects)).filter((name) => /KEY|TLS|ALLOW_|SECRETS|URL/.test(name))).toEqual([]);
});

it('passes the restricted level with every option, and grants only what is asked for', async () => {
  const labels = Object.fromEntries(
    ['enforce', 'warn'].map((mode) => [`pod-security.kubernetes.io/${mode}`, 'restricted']),
  );
  await stack.apply({ apiVersion: 'v1', kind: 'Namespace', metadata: { name: 'restricted', labels } });
  const objects = await render(EVERYTHING, 'restricted');
  const file = stack.file('chart.json', JSON.stringify({ apiVersion: 'v1', kind: 'List', items: objects }));
  expect(await kubectl('apply', '--validate=strict', '--warnings-as-errors', '-f', file)).toMatchObject({ code: 0 });
  await expect.poll(async () => (await stack.pods('restricted')).length).toBe(2);

  const may = async (words) =>
    (await kubectl('auth', 'can-i', ...words.split(' '), '--as=system:serviceaccount:restricted:slipway')).code === 0;
  const allowed = ['get secrets -n default', 'patch nodes', 'create pods -n kube-system'];
  const forbidden = ['list secrets -n default', 'get secrets -n kube-system', 'delete nodes', 'create pods -n default'];
  expect(await Promise.all([...allowed, ...forbidden].map(may))).toEqual([
    ...allowed.map(() => true),
    ...forbidden.map(() => false),
  ]);
  expect(envOf(objects)).toMatchObject({
    TEMPORAL_API_KEY: { secretKeyRef: { name: 'cloud', key: 'api-key' } },
    TEMPORAL_TLS_CLIENT_KEY_PATH: '/etc/temporal-tls/tls.key',
    SLIPWAY_SEAL_KEY_FILE: '/etc/slipway-keys/keys',
    SLIPWAY_ALLOW_IN_CLUSTER: 'true',
    SLIPWAY_SECRETS_NAMESPACES: 'default',
    HELM_CACHE_HOME: '/tmp/own: "x"',
  });
  await kubectl('delete', '-f', file);
});

it('has the alert rules, and a ServiceMonitor that finds the metrics', async () => {
  const objects = await render({
    serviceMonitor: { enabled: true, labels: { release: 'prometheus' } },
    prometheusRule: { enabled: true },
  });
  const [monitor, service, rule] = ['ServiceMonitor', 'Service', 'PrometheusRule'].map((wanted) =>
    objects.find(({ kind }) => kind === wanted),
  );
  expect(rule.spec).toEqual(parse(readFileSync(`${CHART}/alerts.yaml`, 'utf8')));
  expect(service.metadata.labels).toMatchObject(monitor.spec.selector.matchLabels);
  expect([monitor.metadata.labels.release, monitor.spec.endpoints[0].port]).toEqual([
    'prometheus',
    service.spec.ports[0].name,
  ]);
  const { containerPort } = podOf(objects).containers[0].ports.find(
    ({ name }) => name === service.spec.ports[0].targetPort,
  );
  expect(envOf(objects).SLIPWAY_METRICS_ADDRESS).toBe(`0.0.0.0:${containerPort}`);
  execFileSync(await findProgram('helm'), ['lint', '--strict', CHART, '--set=image.repository=r,temporal.address=t:1']);
});

it.each([
  [{ temporal: {} }, /temporal.address/],
  [{ image: {} }, /image.repository/],
  [{ replicas: 3 }, /replicas/],
  [{ ownCluster: { workflows: ['bring-up'] } }, /"bring-up" is not one of .*bringUp/],
  [{ kubeconfigs: { clusterApi: true } }, /needs kubeconfigs.namespaces/],
])('refuses the values %j', async (values, message) => {
  await expect(render(values)).rejects.toThrow(message);
});
