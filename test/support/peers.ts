// Runs other projects' real programs beside Slipway. docs/testing.md says what the folder SLIPWAY_TEST_PEERS holds.
import { cpSync, existsSync, mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, onTestFailed, onTestFinished } from 'vitest';
import { findProgram } from '../../src/programs/find.js';
import { launch, until } from './processes.js';
import { useStack } from './use-stack.js';

/** Only a pod has its credentials there. The PID namespace keeps kured's "nsenter -m/proc/1/ns/mnt" off the machine. */
const asPod = (setUp) => `
  mount -t tmpfs tmpfs /run
  mkdir -p /run/secrets/kubernetes.io
  cp -r "$TMPDIR/serviceaccount" /run/secrets/kubernetes.io
  ${setUp}
  exec "$@"`;

export async function run(program, args, options) {
  const { code, stdout, stderr } = await launch(await findProgram(program), args, options).done;
  if (code !== 0) throw new Error(`${program} ${args.join(' ')}: ${stderr}`);
  return stdout;
}

class Peer {
  constructor(stack, source) {
    Object.assign(this, { stack, source });
  }

  path(file) {
    return join(this.source, file);
  }

  kubectl(args, stdin = '') {
    return run('kubectl', args, { stdin, env: { KUBECONFIG: this.stack.plane.kubeconfig } });
  }

  async installCrds(...folders) {
    await this.kubectl(['apply', '--server-side', ...folders.flatMap((folder) => ['-f', this.path(folder)])]);
    await this.kubectl(['wait', '--for=condition=Established', 'crd', '--all']);
  }

  /** As an administrator, until the test ends. `setUp` is a script that gives it the files of its image. */
  start(args = [], env = {}, setUp = '') {
    const { plane, dir, tokens } = this.stack;
    const [account, webhook] = ['serviceaccount', 'k8s-webhook-server/serving-certs'].map((name) => join(dir, name));
    for (const folder of [account, webhook]) mkdirSync(folder, { recursive: true });
    cpSync(plane.pki('ca.crt'), join(account, 'ca.crt'));
    for (const end of ['crt', 'key']) cpSync(plane.pki(`apiserver.${end}`), join(webhook, `tls.${end}`));
    writeFileSync(join(account, 'token'), tokens.admin);
    writeFileSync(join(account, 'namespace'), 'kube-system');
    const namespaces = ['--mount', '--pid', '--fork', '--mount-proc', '--kill-child'];
    const job = launch('unshare', [...namespaces, 'sh', '-ec', asPod(setUp), 'sh', this.path('peer'), ...args], {
      env: {
        TMPDIR: dir,
        KUBECONFIG: plane.kubeconfig,
        KUBERNETES_SERVICE_HOST: plane.host,
        KUBERNETES_SERVICE_PORT: String(plane.port),
        ...env,
      },
    });
    onTestFinished(() => job.kill());
    onTestFailed(() => console.log(`The log of ${this.source} ends:\n${(job.stdout + job.stderr).slice(-4000)}`));
    return job;
  }
}

/** Gives `tests` the program and a cluster of its own. Without the program, they are skipped under its name. */
export function describePeer(name, tests, options = {}) {
  const source = join(process.env.SLIPWAY_TEST_PEERS ?? '', name);
  const isFound = existsSync(join(source, 'peer'));
  if (!isFound) console.warn(`Not run: ${name}, since SLIPWAY_TEST_PEERS has no program ${name}/peer`);
  describe.runIf(isFound)(`beside ${name}`, () => {
    const stack = useStack({ shared: false, ...options });
    tests(new Peer(stack, source), stack);
  });
}

/** Kills the worker when `isTime` says so, and starts another. */
export async function killWorkerWhen(stack, isTime, withinMs) {
  await until(isTime, 'the moment to kill the worker', withinMs);
  await stack.worker.kill();
  stack.worker = await stack.startWorker();
}
