import fc from 'fast-check';
import { expect, it } from 'vitest';
import { stackParts } from '../../src/activities/gpu/stack/manifests.js';
import { resolveSpec } from '../../src/activities/gpu/stack/spec.js';
import { catalogue } from '../../src/contracts/catalogue.js';
import { validate } from '../../src/contracts/validate.js';
import { untoleratedTaints } from '../../src/kube/scheduling.js';
import { slipway } from '../support/processes.js';

const node = (kubeletVersion, containerRuntimeVersion = 'containerd://2.1') => ({
  metadata: { name: 'a', labels: { 'nvidia.com/gpu.present': 'true' } },
  status: { nodeInfo: { kubeletVersion, containerRuntimeVersion } },
});

function specOf(input = {}, nodes = [node('v1.34.3')], env = {}, live = undefined) {
  const options = validate(catalogue.deployGpuStack.input, { cluster: { kubeconfig: '/k' }, name: 'gpu', ...input });
  return resolveSpec(options, 'kube-system', nodes, env, live);
}
const imagesOf = (spec) => [
  ...new Set([...JSON.stringify(stackParts(spec, false)).matchAll(/mage":"([^"]+)/g)].map(([, image]) => image)),
];

it.each([
  ['v1.34.3', '/etc/containerd', '/run/containerd'],
  ['v1.34.3+k3s1', '/var/lib/rancher/k3s/agent/etc/containerd', '/run/k3s/containerd'],
  ['v1.34.3+rke2r1', '/var/lib/rancher/rke2/agent/etc/containerd', '/run/k3s/containerd'],
])("finds containerd's paths on %s", (version, configDir, socketDir) => {
  const { object } = stackParts(specOf({}, [node(version)]), false).find(({ component }) => component === 'toolkit');
  const { volumes, containers } = object.spec.template.spec;
  const hostPathOf = (at) =>
    volumes.find(({ name }) => name === containers[0].volumeMounts.find(({ mountPath }) => mountPath === at).name)
      .hostPath.path;
  expect(['/runtime/config-dir/', '/runtime/sock-dir/'].map(hostPathOf)).toEqual([configDir, socketDir]);
  expect(containers[0].env).toContainEqual({ name: 'RUNTIME_CONFIG', value: '/runtime/config-dir/config.toml' });
});

it.each([
  [
    { toolkit: { containerdConfig: '/var/lib/rancher/config.toml.tmpl' } },
    undefined,
    /containerdConfig: must not be a .tmpl/,
  ],
  [{ toolkit: { containerdSocket: '/run/../etc' } }, undefined, /containerdSocket: must be an absolute path/],
  [{}, [node('v1.34.3'), node('v1.34.3+k3s1')], /No single set of containerd paths/],
  [{}, [node('v1.34.3', 'cri-o://1.34')], /a \(cri-o\)/],
  [{ driver: { image: 'a/b' } }, undefined, /driver.version: is required/],
  [{ driver: { version: '580.1' } }, undefined, /driver.image: is required/],
  [{ driver: { image: 'a/b', version: '1' }, name: 'a'.repeat(23) }, undefined, /at most 33 characters/],
  [{ driverExporter: {} }, undefined, /driverExporter.image: is required/],
])('refuses %j', (input, nodes, words) => expect(() => specOf(input, nodes)).toThrow(words));

it('gives the toolkit a drop-in file beside a config that the input names', () => {
  const toolkit = { containerdConfig: '/opt/containerd/config.toml', containerdSocket: '/opt/containerd.sock' };
  expect(specOf({ toolkit }).toolkit.dropIn).toBe('/opt/containerd/conf.d/99-nvidia.toml');
});

it('keeps the driver loaded on a node that is cordoned, not Ready, or tainted by Slipway', () => {
  const { object } = stackParts(specOf({ driver: { image: 'a/b', version: '1' } }), false).find(
    ({ component }) => component === 'driver',
  );
  const taints = [
    'unschedulable:NoSchedule',
    'not-ready:NoExecute',
    'unreachable:NoExecute',
    'out-of-service:NoExecute',
  ]
    .map((taint) => taint.split(':'))
    .map(([name, effect]) => ({ key: `node.kubernetes.io/${name}`, effect }));
  expect(untoleratedTaints(object.spec.tolerations, { spec: { taints } })).toEqual([]);
});

it("takes images from the input, else the worker's settings, else its pins, and moves all to a mirror", () => {
  const env = {
    DCGM_IMAGE: 'env.example/dcgm:1',
    DEVICE_PLUGIN_IMAGE: 'env.example/plugin:1',
    DRIVER_NVIDIA_EXPORTER_IMAGE: 'library/exporter:1',
    DRIVER_NVIDIA_IMAGE_BASENAME: 'env.example/kmod',
  };
  const input = {
    driver: { version: '580.1' },
    images: { devicePlugin: 'input.example/plugin:2', mirror: 'mirror.example/gpu' },
  };
  expect(
    imagesOf(specOf(input, undefined, env))
      .map((image) => image.replace('mirror.example/gpu/', ''))
      .sort(),
  ).toEqual([
    'dcgm:1',
    'kmod:580.1-${KERNEL_FULL_VERSION}',
    'library/exporter:1',
    'nvidia/gpu-operator:v26.7.0',
    'nvidia/k8s/container-toolkit:v1.20.0',
    'nvidia/k8s/dcgm-exporter:4.6.0-4.8.3-distroless',
    'plugin:2',
  ]);
  expect(imagesOf(specOf(input, undefined, env)).filter((image) => !image.startsWith('mirror.example/gpu/'))).toEqual(
    [],
  );
  expect(() => specOf({}, undefined, { DCGM_IMAGE: 'not an image' })).toThrow('DCGM_IMAGE: must be an image');
});

it('lists every default image for an air-gapped site', async () => {
  const { stdout } = await slipway(['images', '--mirror', 'mirror.example']).done;
  const targets = stdout
    .trim()
    .split('\n')
    .map((line) => line.split(' ')[1]);
  expect(targets).toEqual(expect.arrayContaining(imagesOf(specOf({ images: { mirror: 'mirror.example' } }))));
});

const redeploy = (live, input, nodes = [node('v1.34.3')]) =>
  specOf(input, nodes, { DCGM_IMAGE: 'newer' }, JSON.parse(JSON.stringify(live)));

it('keeps every setting that a second deploy omits', () => {
  const section = (...settings) => fc.constantFrom(false, {}, ...settings);
  const inputs = fc.record(
    {
      nodeSelector: fc.constant('pool=a,!spare'),
      tolerations: fc.constant(['team']),
      minNodes: fc.constant(3),
      images: fc.constantFrom({ mirror: 'registry.example.com/m' }, { pullSecrets: ['pull'], dcgm: 'own:1' }),
      driver: section({ image: 'registry.example.com/kmod', version: '580.1', kernelRegexp: '^6' }),
      toolkit: section({ distribution: 'k3s', settle: '5s' }, { containerdConfig: '/opt/containerd/config.toml' }),
      devicePlugin: section({
        version: 'v0.18.0',
        timeSlicing: { replicas: 2 },
        migStrategy: 'single',
        failOnInitError: false,
      }),
      dcgm: section(),
      dcgmExporter: section({ kubeletRoot: '/data/kubelet' }),
      driverExporter: fc.constantFrom(false, { image: 'exporter:1', port: 9000 }),
    },
    { requiredKeys: [] },
  );
  fc.assert(
    fc.property(inputs, fc.constantFrom('v1.34.3', 'v1.34.3+rke2r1'), (input, version) => {
      const live = specOf(input, [node(version)]);
      expect(redeploy(live, {}, [node(version)])).toEqual(live);
      expect(redeploy(live, input, [node(version)])).toEqual(live);
    }),
  );
});

it('changes only what a second deploy gives, and resets what it gives as null', () => {
  const { mirror, ...live } = specOf({
    nodeSelector: 'pool=a',
    dcgm: false,
    images: { mirror: 'example.com/m' },
    devicePlugin: { version: 'v0.18.0' },
  });
  // An earlier release did not record the mirror.
  expect(redeploy(live, { driver: { image: 'other.com/kmod', version: '580.1' } })).toEqual({
    ...live,
    mirror,
    driver: { image: 'example.com/m/kmod', version: '580.1', kernelRegexp: '^.+$' },
  });
  expect(redeploy(live, { images: { mirror: 'second.com' } }).devicePlugin.image).toBe(
    'second.com/nvidia/k8s-device-plugin:v0.18.0',
  );
  const resets = { nodeSelector: null, dcgm: null, images: { mirror: null }, devicePlugin: { version: null } };
  expect(redeploy(live, resets)).toEqual(specOf({ dcgm: { image: 'newer' } }));
});
