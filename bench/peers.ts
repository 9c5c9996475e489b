import { dirname } from 'node:path';
import which from 'which';
import { fetchProgram } from '../src/programs/find.js';
import { PINS } from '../src/programs/pins.js';
import { launch } from '../test/support/processes.js';

export const GPU_PATH = String.raw`jsonpath='{.status.allocatable.nvidia\.com/gpu}'`;

async function succeeded(job) {
  const { code, stdout, stderr } = await job.done;
  if (code !== 0) throw new Error(`A peer failed: ${stderr.slice(-1000)}${stdout.slice(-1000)}`);
}

/** A script with the pinned kubectl. */
export async function shell(script, kubeconfig, stdin = '') {
  const PATH = `${dirname(await fetchProgram('kubectl', PINS.kubectl))}:${process.env.PATH}`;
  const env = { PATH, KUBECONFIG: kubeconfig, KUBECACHEDIR: `${dirname(kubeconfig)}/kubectl-cache` };
  await succeeded(launch('sh', ['-ec', script], { env, stdin }));
}

export async function ansible(stack, tasks, kubeconfig) {
  if (!which.sync('ansible-playbook', { nothrow: true }))
    throw new Error("This peer needs Debian's ansible and python3-kubernetes");
  const play = {
    hosts: 'localhost',
    gather_facts: false,
    vars: { ansible_python_interpreter: '/usr/bin/python3' },
    tasks,
  };
  const env = {
    K8S_AUTH_KUBECONFIG: kubeconfig,
    ANSIBLE_PIPELINING: '1',
    ANSIBLE_HOME: stack.dir,
    TMPDIR: stack.dir,
    LC_ALL: 'C.UTF-8',
  };
  await succeeded(launch('ansible-playbook', [stack.file('play.json', JSON.stringify([play]))], { env }));
}
