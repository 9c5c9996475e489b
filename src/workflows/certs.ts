import { CERT_TARGETS, type CertTarget, DEFAULT_CERT_TARGETS } from '../contracts/certs.js';
import type { StepResult } from '../contracts/progress.js';
import { releasingLock, removingHostPods } from './engine/clean-up.js';
import { defineWorkflow, type Runbook } from './engine/define.js';
import { IndependentParts } from './engine/independent.js';
import type { Run } from './engine/run.js';

const ROTATIONS = {
  controlPlane: { activity: 'rotateControlPlaneCerts', title: "Renew the control plane's certificates" },
  contour: { activity: 'rotateContourCerts', title: "Renew Contour's and Envoy's certificates" },
  registry: { activity: 'rotateRegistryCert', title: "Renew the registry's certificate" },
  kurlProxy: { activity: 'rotateKurlProxyCert', title: "Renew the proxy's certificate" },
  kubeletClient: { activity: 'updateKubeletClientCert', title: "Copy the kubelet client's certificate" },
} as const;

export const checkCerts = defineWorkflow('checkCerts', (run, options) =>
  run.step({ activity: 'checkCerts', title: 'Read the certificates' }, options, removingHostPods(run, options)),
);

function summarise({ options }: Run, rotated: CertTarget[], checked: CertTarget[], isAnyLeft: boolean): string {
  const done = rotated.length > 0 && `${options.dryRun ? 'Would rotate' : 'Rotated'} ${rotated.join(', ')}`;
  if (isAnyLeft) return `${done || 'Rotated nothing'}. A person must renew the other certificates that are due`;
  return done || (checked.length > 0 ? `No certificate is due in ${checked.join(', ')}` : 'Every target was skipped');
}

export const rotate: Runbook<'rotateCerts'> = (run, options) =>
  releasingLock(run, async () => {
    const targets = CERT_TARGETS.filter((name) => (options.targets ?? DEFAULT_CERT_TARGETS).includes(name));
    run.plan(...targets.map((name) => ROTATIONS[name]));
    const parts = new IndependentParts();
    const rotated: CertTarget[] = [];
    const checked: CertTarget[] = [];
    const attention: string[] = [];
    for (const name of targets) {
      await parts.attempt(async () => {
        const result = await run.step(ROTATIONS[name], options, removingHostPods(run, options));
        // The first release's steps return none.
        attention.push(...((result as StepResult).attention ?? []));
        if (result.isRotated) rotated.push(name);
        if (!('skipped' in result)) checked.push(name);
      });
    }
    parts.conclude();
    return { rotated, attention, summary: summarise(run, rotated, checked, attention.length > 0) };
  });

export const rotateCerts = defineWorkflow('rotateCerts', rotate);
