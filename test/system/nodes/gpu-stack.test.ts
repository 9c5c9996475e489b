import { existsSync, mkdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { afterAll, expect, it } from 'vitest';
import { resolveImages } from '../../../src/contracts/gpu-images.js';
import { baseArchive, buildArchive, IDLE, pluginArchive } from '../../support/real-node/images.js';
import { BRIDGE, RealNode } from '../../support/real-node/real-node.js';
import { blocked, GPU_LABEL } from '../../support/stack.js';
import { useStack } from '../../support/use-stack.js';

const stack = useStack({ simulated: false, host: BRIDGE });
const node = new RealNode();
afterAll(() => node.stop());

const DIR = '/run/nvidia/validations';
/** The stand-ins keep NVIDIA's contract: a check waits for its layer, then writes its file. Each notes when it ran. */
const STAND_INS = {
  'bin/nvidia-validator': `#!/bin/sh
    [ "$COMPONENT" = driver ] && layer=/host/run/nvidia/driver/loaded || layer=${DIR}/runtime-works
    until [ -e $layer ]; do sleep 0.2; done
    echo NVIDIA_DRIVER_ROOT=/run/nvidia/driver > ${DIR}/$COMPONENT-ready
    echo "$COMPONENT check" >> ${DIR}/order`,
  'bin/nvidia-toolkit': `#!/bin/sh -e
    [ -S "$RUNTIME_SOCKET" ]
    echo "toolkit for $NVIDIA_DRIVER_ROOT" >> ${DIR}/order
    echo "BinaryName = $ROOT/toolkit" > "$RUNTIME_DROP_IN_CONFIG"
    touch ${DIR}/runtime-works
    ${IDLE}`,
  'www/health': 'ok',
  'www/metrics': 'DCGM_FI_DEV_GPU_UTIL 0',
};

it('starts the layers in order on a real node, also after its sandboxes are lost, and the exporter answers', async () => {
  const images = resolveImages({}, {});
  const serve = (port) => ({ Cmd: ['sh', '-c', `httpd -h /www -p ${port}; ${IDLE}`] });
  const standIns = {
    [images.driverValidation]: {},
    [images.toolkit]: {},
    [images.dcgm]: serve(5555),
    [images.dcgmExporter]: serve('${DCGM_EXPORTER_LISTEN#:}'),
  };
  const archives = [
    baseArchive(stack.dir),
    pluginArchive(stack.dir),
    buildArchive(stack.dir, standIns, { files: STAND_INS }),
  ];
  await node.start(stack, 'gpu', { archives, labels: GPU_LABEL, machine: { gpus: 2 } });
  const order = () =>
    existsSync(node.path(`${DIR}/order`))
      ? readFileSync(node.path(`${DIR}/order`), 'utf8')
          .trim()
          .split('\n')
      : [];
  const IN_ORDER = ['driver check', 'toolkit for /run/nvidia/driver', ...Array(3).fill('toolkit check')];

  const config = { name: 'gpu', toolkit: { settle: '1s' }, devicePlugin: { version: 'v0.17.4' } };
  const run = await stack.begin('bringUp', { gpuStack: config, verify: {} });
  await blocked(run, 'init container driver-validation has not finished');
  expect([order(), await stack.gpusOf('gpu')]).toEqual([[], undefined]);
  mkdirSync(node.path('/run/nvidia/driver'), { recursive: true });
  writeFileSync(node.path('/run/nvidia/driver/loaded'), '');
  expect(await run.result()).toMatchObject({ gpuStack: { ready: true }, verify: { passed: 1 } });
  expect(order()).toEqual(IN_ORDER);

  const exporter = (await stack.pods()).find(({ metadata }) => metadata.name.startsWith('gpu-dcgm-exporter'));
  expect(await (await fetch(`http://${exporter.status.podIP}:9400/metrics`)).text()).toContain('DCGM_FI_DEV_GPU_UTIL');

  // What a reboot does to pods: /run is empty and every container is dead.
  for (const file of ['order', 'runtime-works', 'driver-ready', 'toolkit-ready']) rmSync(node.path(`${DIR}/${file}`));
  node.killContainers();
  await expect.poll(order, { timeout: 90_000 }).toEqual(IN_ORDER);
  await stack.run('deployGpuStack', config);

  await stack.run('removeGpuStack', { name: 'gpu' });
  expect(await stack.pods()).toEqual([]);
});
