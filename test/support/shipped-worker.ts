// A worker under the user, the mounts and the settings of a shipped file. No container engine runs here, so a private
// mount namespace stands in for one, with this machine's programs in place of the image's.
import { cpSync, mkdtempSync, readFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { parse } from 'yaml';
import { findProgram } from '../../src/programs/find.js';
import { podOf, render } from './chart.js';
import { launch, ROOT } from './processes.js';

const read = (file) => readFileSync(ROOT + file, 'utf8');

export const SHIPPED = {
  'docker-compose.yml'() {
    const {
      environment,
      read_only: isReadOnly,
      tmpfs = [],
    } = parse(read('docker-compose.yml'), { merge: true }).services.worker;
    return { user: /^USER (\d+)/m.exec(read('Dockerfile'))[1], env: environment, isReadOnly, writable: tmpfs };
  },
  async 'the chart'() {
    const {
      securityContext,
      containers: [worker],
      volumes,
    } = podOf(await render());
    const isScratch = (mount) => volumes.some(({ name, emptyDir }) => name === mount.name && emptyDir);
    return {
      user: securityContext.runAsUser,
      env: Object.fromEntries(worker.env.map(({ name, value }) => [name, value])),
      isReadOnly: worker.securityContext.readOnlyRootFilesystem,
      writable: worker.volumeMounts.filter(isScratch).map(({ mountPath }) => mountPath),
    };
  },
};

const CONTAINER = `
  root=$1 app=$2 files=$3 node=$4 helm=$5 user=$6 mode=$7 writable=$8
  shift 8
  bind() { mount --bind "$1" "$root$2"; mount -o remount,bind,ro "$root$2"; }
  mount -t tmpfs -o mode=755 tmpfs "$root"
  cd "$root"
  mkdir -p usr app dev proc tmp opt home/node etc/slipway
  for dir in bin lib lib64; do ln -s "usr/$dir" "$dir"; done
  touch opt/node opt/helm
  cp -R "$files/." etc/slipway
  chmod -R a+rX etc
  bind /usr /usr; bind "$app" /app; bind "$node" /opt/node; bind "$helm" /opt/helm
  mount --rbind /dev dev; mount --rbind /proc proc
  for dir in $writable; do mount -t tmpfs tmpfs "$root$dir"; done
  mount -o "remount,$mode" "$root"
  exec chroot --userspec "$user:$user" "$root" /usr/bin/env -i PATH=/opt:/usr/bin HOME=/home/node "$@" node /app/dist/cli/main.js worker`;

/** The files that `input` names go to /etc/slipway. `moved` is the input with those paths. */
export async function startShippedWorker(stack, { user, env, isReadOnly, writable }, input) {
  const [root, files] = ['root-', 'files-'].map((prefix) => mkdtempSync(join(stack.dir, prefix)));
  const moved = JSON.parse(JSON.stringify(input), (_, value) => {
    if (typeof value !== 'string' || !value.startsWith(stack.dir)) return value;
    cpSync(value, join(files, basename(value)));
    return `/etc/slipway/${basename(value)}`;
  });
  // The shipped addresses are those of other containers, and of every interface.
  const own = {
    TEMPORAL_ADDRESS: stack.temporal.address,
    SLIPWAY_TASK_QUEUE: 'shipped',
    SLIPWAY_HEALTH_ADDRESS: '',
    SLIPWAY_METRICS_ADDRESS: '',
  };
  const settings = Object.entries({ ...env, ...own }).map((pair) => pair.join('='));
  const args = [
    root,
    ROOT,
    files,
    process.execPath,
    await findProgram('helm'),
    user,
    isReadOnly ? 'ro' : 'rw',
    writable.join(' '),
  ];
  const worker = launch('unshare', ['--mount', 'sh', '-ec', CONTAINER, 'sh', ...args.map(String), ...settings]);
  await worker.says('Worker ready');
  return { worker, moved };
}
