// The fleet file that --fleet or SLIPWAY_FLEET names. No folder is searched: a stray file must not choose a cluster.
import { delimiter, dirname, resolve } from 'node:path';
import { readIfHere } from '../client/identity.js';
import { isWorkflowName, type WorkflowName } from '../contracts/catalogue.js';
import { type Fleet, fleetFile } from '../contracts/fleet-file.js';
import { isRecord } from '../contracts/text.js';
import { validate } from '../contracts/validate.js';
import type { Kubeconfig } from '../credentials/kubeconfig.js';
import { type Draft, expandSections } from './draft.js';
import { badInput } from './exit.js';
import { type Field, fieldsOf } from './fields.js';
import { readInputFile } from './files.js';
import { Origins } from './origins.js';

export interface FleetFlags {
  fleet?: string;
  cluster?: string;
  clusterSelector?: string;
}

const recordsIn = (value: unknown) => (typeof value === 'object' && value ? Object.values(value).filter(isRecord) : []);

/** Gives the file the short forms of an input file, and makes its kubeconfigs relative to itself. */
function normalise(content: Draft, folder: string): void {
  const known = new Map<WorkflowName, Field[]>();
  function expand(workflow: string, input: unknown): void {
    if (!isWorkflowName(workflow) || !isRecord(input)) return;
    if (!known.has(workflow)) known.set(workflow, fieldsOf(workflow));
    expandSections(input, known.get(workflow) ?? []);
  }
  const clusters = recordsIn(content.clusters);
  for (const { settings, schedules } of [content, ...clusters]) {
    for (const [workflow, input] of Object.entries(isRecord(settings) ? settings : {})) expand(workflow, input);
    for (const { input } of recordsIn(schedules)) expand('maintainCluster', input);
  }
  for (const cluster of clusters) {
    const { kubeconfig } = cluster;
    if (typeof kubeconfig !== 'string' || kubeconfig.trim() === '') continue;
    cluster.kubeconfig = kubeconfig
      .split(delimiter)
      .map((path) => resolve(folder, path))
      .join(delimiter);
  }
}

export async function readFleet(path: string): Promise<Fleet> {
  const file = await readInputFile(path, "the fleet's name and clusters");
  normalise(file.content, dirname(path));
  const origins = new Origins();
  origins.addFile([], file);
  const fleet = validate(fleetFile, file.content, (problem) => origins.describe(problem, []));
  const parsed = new Map<string, Kubeconfig>();
  for (const [place, cluster] of fleet.clusters.entries()) {
    // Otherwise "kubectl config use-context" would decide which cluster a name means.
    if (cluster.context || !(await readIfHere(cluster, false, parsed))?.hasOtherContexts) continue;
    const message = 'has a kubeconfig with several contexts. Give its context';
    throw badInput(origins.describe({ path: ['clusters', place], message }, []));
  }
  return fleet;
}

export const fleetPathIn = ({ fleet }: FleetFlags) => fleet ?? (process.env.SLIPWAY_FLEET || undefined);

/** The fleet that a command works on. `rival` says how the command names its clusters otherwise, if it does. */
export async function chooseFleet(flags: FleetFlags, rival: string | undefined): Promise<Fleet | undefined> {
  const { fleet, cluster, clusterSelector } = flags;
  const given = Object.entries({ '--cluster': cluster, '--cluster-selector': clusterSelector, '--fleet': fleet });
  const [flag] = given.find(([, value]) => value !== undefined) ?? [];
  if (flag && rival) throw badInput(`Give ${flag} or ${rival}, not both`);
  if (cluster !== undefined && clusterSelector !== undefined)
    throw badInput('Give --cluster or --cluster-selector, not both');
  const path = rival ? undefined : fleetPathIn(flags);
  if (path === '') throw badInput('--fleet must not be empty');
  if (flag && !path)
    throw badInput(
      `${flag} needs a fleet file. Give --fleet, or set SLIPWAY_FLEET. For a kubeconfig's context, give --context`,
    );
  return path ? readFleet(path) : undefined;
}
