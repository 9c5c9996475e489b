// Builds a workflow's input from files, flags and arguments, in that order.
import { catalogue, WORKFLOW_NAMES, type WorkflowName } from '../contracts/catalogue.js';
import { EVERYWHERE } from '../contracts/fleet.js';
import { findCluster, type Fleet, overlay, toRollOut } from '../contracts/fleet-file.js';
import { nodeSelector } from '../contracts/selectors.js';
import { clip, few, isRecord, kebabCase } from '../contracts/text.js';
import { type Problem, validate } from '../contracts/validate.js';
import { listSetting } from '../credentials/policy.js';
import { chooseCluster, type ClusterFlags, requireStandard } from './cluster-flags.js';
import { assign, type Draft, expandSections } from './draft.js';
import { badInput } from './exit.js';
import { type Field, fieldsOf, hasFlag } from './fields.js';
import { readInputFile } from './files.js';
import { givenFlag, nestedFields } from './flags.js';
import { readClusters } from './cluster-list.js';
import { chooseFleet, type FleetFlags } from './fleet-file.js';
import { FLEET_WIDE } from './help-topics.js';
import { Origins } from './origins.js';
import { readArguments } from './positionals.js';

export interface InputFlags extends ClusterFlags, FleetFlags, Record<string, unknown> {
  file?: string;
  clusters?: string;
  inputFile?: string;
  reset?: string[];
  sealTo?: string[];
  /** The command's arguments. */
  words?: string[];
  /** The command line as the user typed it. */
  typed?: string[];
}

export function sealKeys(given: string[] | undefined): string[] | undefined {
  return given ?? listSetting(process.env.SLIPWAY_SEAL_TO, /[\s,]+/);
}

function applyFlags(input: Draft, fields: readonly Field[], flags: InputFlags, origins: Origins): void {
  for (const field of fields) {
    const { flag, value } = givenFlag(field, flags) ?? {};
    if (!flag || value === undefined) continue;
    const isShort = field.short && flags.typed?.some((word) => word.startsWith(`-${field.short}`));
    assign(input, field.path, value, flag);
    // A section's flag gives none of the section's fields.
    if (field.kind !== 'section') origins.addFlag(field.path, isShort ? `-${field.short}` : flag);
  }
  const resettable = fields.filter(({ canBeNull }) => canBeNull);
  for (const name of flags.reset ?? []) {
    const field = resettable.find(({ spellings, path }) => [...spellings, path.join('.')].includes(name));
    if (!field) throw badInput(`--reset takes ${resettable.map(({ spellings }) => spellings[0]).join(', ')}`);
    assign(input, field.path, null, '--reset');
  }
}

function applyArguments(
  input: Draft,
  workflow: WorkflowName,
  fields: Field[],
  words: string[],
  origins: Origins,
): void {
  const given = readArguments(workflow, fields, words, input);
  for (const [name, value] of Object.entries(given)) {
    const flag = origins.flagAt([name]);
    if (flag) throw badInput(`Give ${name} as arguments or with ${flag}, not both`);
    assign(input, [name], value, 'An argument');
    origins.addFlag([name], 'The arguments');
    if (Array.isArray(value))
      value.forEach((word, index) => origins.addFlag([name, index], `The argument "${clip(String(word), 64)}"`));
  }
}

/** Adds what only a roll-out's own flags give, and returns the fields of its workflow. */
async function addRollOutFiles(input: Draft, own: Field[], flags: InputFlags, origins: Origins): Promise<Field[]> {
  const named = flags.workflow ?? input.workflow;
  const workflow = WORKFLOW_NAMES.find((name) => named === name || named === kebabCase(name));
  if (flags.inputFile !== undefined) {
    const file = await readInputFile(flags.inputFile);
    input.input = file.content;
    origins.addFile(['input'], file);
  }
  if (flags.clusters !== undefined) input.clusters = await readClusters(flags.clusters);
  if (flags.clusters !== undefined || input.clusters === undefined) origins.addFlag(['clusters'], '--clusters');
  return workflow ? nestedFields(own, fieldsOf(workflow).filter(hasFlag)) : [];
}

/** The clusters and the inputs of a roll-out over a fleet, or over the part of it that the flags choose. */
function membersIn(fleet: Fleet, { cluster: name, clusterSelector }: FleetFlags, workflow: WorkflowName, given: Draft) {
  if (name !== undefined) {
    const { cluster, settings } = findCluster(fleet, name, workflow);
    return { clusters: [cluster], input: overlay(settings, given) };
  }
  const selector = validate(
    nodeSelector.optional(),
    clusterSelector,
    ({ message }) => `--cluster-selector: ${message}`,
  );
  const members = toRollOut(fleet, selector, workflow, given);
  if (members.clusters.length > 0 || members.clusterApi) return members;
  throw badInput(`--cluster-selector matches no cluster of the fleet ${fleet.name}`);
}

/** How a command names its clusters without a fleet. */
function rivalOfFleet(workflow: WorkflowName, flags: InputFlags, input: Draft): string | undefined {
  if (workflow === 'rollOut')
    return input.clusters !== undefined || input.clusterApi !== undefined ? 'a list of clusters' : undefined;
  const names = ['kubeconfig', 'context', 'secret', 'sealed', 'inCluster', 'server', 'clusterName'] as const;
  const name = names.find((one) => flags[one] !== undefined);
  return name ? `--${kebabCase(name)}` : input.cluster === undefined ? undefined : 'a cluster in the input file';
}

export interface BuiltInput {
  /** A check of a whole fleet is a roll-out. */
  workflow: WorkflowName;
  input: Draft;
  /** Whether its kubeconfigs are paths on this machine. */
  isLocalPath: boolean;
}

type Check = (workflow: WorkflowName, input: Draft) => void;

function completeRollOut(given: Draft, fleet: Fleet | undefined, flags: InputFlags, check: Check): BuiltInput {
  const input = overlay(fleet?.settings?.rollOut, given);
  const inner = WORKFLOW_NAMES.find((name) => [name, kebabCase(name)].includes(String(input.workflow)));
  if (inner) input.workflow = inner;
  const { input: own = {} } = input;
  if (fleet && inner && isRecord(own)) Object.assign(input, membersIn(fleet, flags, inner, own));
  check('rollOut', input);
  return { workflow: 'rollOut', input, isLocalPath: Boolean(fleet) || flags.clusters !== undefined };
}

function completeInFleet(
  workflow: WorkflowName,
  given: Draft,
  fleet: Fleet,
  flags: InputFlags,
  check: Check,
): BuiltInput {
  if (flags.cluster !== undefined) {
    const { cluster, settings } = findCluster(fleet, flags.cluster, workflow);
    const input = { ...overlay(settings, given), cluster };
    check(workflow, input);
    return { workflow, input, isLocalPath: true };
  }
  // The current context would be a cluster that nobody has named.
  if (!FLEET_WIDE.includes(workflow)) {
    const names = few(
      fleet.clusters.map(({ name }) => name),
      10,
    );
    throw badInput(
      `Give --cluster with a cluster of the fleet ${fleet.name}${names && ` (${names})`}. For all of them, use "slipway ${workflow === 'maintainCluster' ? 'schedule apply' : 'roll-out'}"`,
    );
  }
  check(workflow, { ...given, cluster: { inCluster: true } });
  const { dryRun, strict, ...own } = given;
  const input = { ...EVERYWHERE, workflow, dryRun, strict, ...membersIn(fleet, flags, workflow, own) };
  check('rollOut', input);
  return { workflow: 'rollOut', input, isLocalPath: true };
}

/** The checked input. */
export async function buildInput(workflow: WorkflowName, flags: InputFlags): Promise<BuiltInput> {
  const origins = new Origins();
  const file = flags.file === undefined ? undefined : await readInputFile(flags.file);
  const input = file?.content ?? {};
  if (file) origins.addFile([], file);
  const fields = fieldsOf(workflow).filter(hasFlag);
  if (workflow === 'rollOut') fields.push(...(await addRollOutFiles(input, fields, flags, origins)));
  expandSections(input, fields);
  applyFlags(input, fields, flags, origins);
  applyArguments(input, workflow, fields, flags.words ?? [], origins);
  const fleet = await chooseFleet(flags, rivalOfFleet(workflow, flags, input));
  // In a fleet, a cluster's own input comes from the same flags as the shared one.
  const unnested = ({ path, message }: Problem) =>
    fleet && path[0] === 'clusters' && path[2] === 'input' ? { path: path.slice(2), message } : { path, message };
  const check: Check = (name, whole) =>
    void validate(catalogue[name].input, whole, (problem) => origins.describe(unnested(problem), fields));

  if (workflow === 'rollOut') return completeRollOut(input, fleet, flags, check);
  if (fleet) return completeInFleet(workflow, input, fleet, flags, check);
  const inFile = input.cluster === undefined ? {} : input.cluster;
  const chosen = isRecord(inFile) ? await chooseCluster(flags, inFile) : undefined;
  input.cluster = chosen?.cluster ?? inFile;
  for (const name of chosen?.fromFlags ?? [])
    origins.addFlag(['cluster', name], name === 'name' ? '--cluster-name' : `--${kebabCase(name)}`);
  check(workflow, input);
  if (chosen?.standard) requireStandard(chosen.standard);
  return { workflow, input, isLocalPath: chosen?.isLocalPath ?? false };
}
