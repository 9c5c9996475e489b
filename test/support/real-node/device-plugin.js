// Stands in for NVIDIA's device plugin: the kubelet's real protocol, NVIDIA's log lines, and GPUs from machine.json.
import { readFileSync, rmSync } from 'node:fs';
import { credentials, loadPackageDefinition, Server, ServerCredentials } from '@grpc/grpc-js';
import { loadSync } from '@grpc/proto-loader';
import { parse } from 'yaml';

const DIR = '/var/lib/kubelet/device-plugins';
const { CONFIG_FILE, FAIL_ON_INIT_ERROR, RELEASE } = process.env;
const machine = () => JSON.parse(readFileSync(`${DIR}/machine.json`, 'utf8'));
const { Registration, DevicePlugin } = loadPackageDefinition(loadSync('/device-plugin.proto')).v1beta1;

function serve() {
  const slicing = CONFIG_FILE && parse(readFileSync(CONFIG_FILE, 'utf8')).sharing.timeSlicing;
  const replicas = slicing ? slicing.resources[0].replicas : 1;
  const resource = `nvidia.com/gpu${slicing?.renameByDefault ? '.shared' : ''}`;

  function listAndWatch(stream) {
    let told;
    setInterval(() => {
      const { gpus, unhealthy = 0 } = machine();
      if (unhealthy === told) return;
      told = unhealthy;
      if (unhealthy > 0) console.log('XidCriticalError: Xid=79 on Device=GPU-0; marking device as unhealthy.');
      const device = (_, index) => ({
        id: `GPU-${index}`,
        health: index < unhealthy * replicas ? 'Unhealthy' : 'Healthy',
      });
      stream.write({ devices: Array.from({ length: gpus * replicas }, device) });
    }, 50);
  }

  const server = new Server();
  server.addService(DevicePlugin.service, {
    GetDevicePluginOptions: (_, answer) => answer(null, {}),
    ListAndWatch: listAndWatch,
    Allocate: ({ request }, answer) =>
      answer(null, {
        containers: request.containers.map(({ ids }) => ({ envs: { NVIDIA_VISIBLE_DEVICES: ids.join() } })),
      }),
  });
  rmSync(`${DIR}/nvidia-gpu.sock`, { force: true });
  server.bindAsync(`unix://${DIR}/nvidia-gpu.sock`, ServerCredentials.createInsecure(), () => {
    const kubelet = new Registration(`unix://${DIR}/kubelet.sock`, credentials.createInsecure());
    kubelet.Register({ version: 'v1beta1', endpoint: 'nvidia-gpu.sock', resource }, (error) =>
      console.log(
        error
          ? `Could not register device plugin: ${error.message}`
          : `Registered device plugin for '${resource}' with Kubelet`,
      ),
    );
  });
}

process.on('SIGTERM', () => process.exit(0));
const { gpus, noDriver, brokenRelease } = machine();
if (gpus > 0 && !noDriver && brokenRelease !== RELEASE) {
  serve();
} else {
  console.log('Incompatible strategy detected auto');
  if (FAIL_ON_INIT_ERROR !== 'false') process.exit(1);
  console.log('No devices found. Waiting indefinitely.');
  setInterval(() => {}, 1e6);
}
