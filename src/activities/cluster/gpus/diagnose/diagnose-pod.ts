import type { Event, Node, Pod } from '../../../../kube/objects.js';
import { pickEvidence } from '../../../ops/evidence.js';
import { explainPod, type PodCause } from '../../../ops/pod-problem.js';
import type { Helper } from '../vendors/vendor.js';
import type { Code, Diagnosis } from './causes.js';
import { type PluginLog, pluginStatus } from './plugin-logs.js';
import { findSign, fixForPlugin, fixForRuntime, sinceRegistration } from './signs.js';

export interface PodFacts {
  pod: Pod;
  node: Node;
  events: Event[];
  log: PluginLog;
  isComing: (helper: Helper) => boolean;
  /** Events from before this time are no reason to give up. */
  freshSince: number | undefined;
}

const CODES: Record<Exclude<PodCause, 'Crashing'>, Code> = {
  Terminating: 'PluginStarting',
  Starting: 'PluginStarting',
  ImagePull: 'ImagePullFailed',
  InitContainer: 'EarlierLayerNotReady',
  RuntimeHandler: 'RuntimeHandlerMissing',
  HostPath: 'WrongPluginDirectory',
  ContainerRefused: 'ContainerRefused',
  Unschedulable: 'Unknown',
  Warning: 'Unknown',
};

function diagnoseOutput(output: string, isComing: PodFacts['isComing']): Diagnosis | undefined {
  const sign = findSign(output);
  if (sign)
    return { code: sign.code, evidence: sign.evidence, fix: sign.fix, waitingHelps: sign.helpers.some(isComing) };
  const refusals = output.match(/(Could not register device plugin|Registration failed).*/gi) ?? [];
  // A single refusal can be a kubelet that restarts.
  return refusals[0]
    ? { code: 'WrongPluginDirectory', evidence: refusals[0], waitingHelps: refusals.length < 2 }
    : undefined;
}

/** The fault that a plugin's pod shows by itself, if any. */
export function diagnosePod({ pod, node, events, log, isComing, freshSince }: PodFacts): Diagnosis | undefined {
  const problem = explainPod(pod, events, { container: pluginStatus(pod), freshSince, log });
  if (problem && problem.cause !== 'Crashing') {
    const { cause, detail, isFinal } = problem;
    const isRuntimeError = cause === 'ContainerRefused' || cause === 'Warning';
    return (
      (isRuntimeError ? diagnoseOutput(detail, isComing) : undefined) ?? {
        code: CODES[cause],
        evidence: cause === 'Terminating' ? 'its old pod is terminating' : detail,
        fix: cause === 'RuntimeHandler' ? fixForRuntime(detail, node) : undefined,
        waitingHelps: !isFinal || (cause === 'RuntimeHandler' && isComing('toolkit')),
      }
    );
  }

  const crash = problem?.crash;
  const output = `${crash?.message ?? ''}\n${sinceRegistration(log ?? '')}`;
  const known = diagnoseOutput(output, isComing);
  if (known || !problem || !crash) return known;

  const lastWords =
    pickEvidence(output) ?? (log === undefined ? 'its log was not read' : (crash.reason ?? 'no output'));
  const fix = fixForPlugin(lastWords, pod);
  const mayPass = !problem.isFinal || log === undefined || isComing('driver') || isComing('toolkit');
  return {
    code: 'PluginCrashing',
    evidence: `exit code ${crash.exitCode}: ${lastWords}`,
    fix,
    waitingHelps: mayPass && !fix,
  };
}
