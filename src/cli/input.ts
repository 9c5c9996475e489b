// Builds a workflow's input from files, flags and arguments, in that order.
import { catalogue, WORKFLOW_NAMES, type WorkflowName } from '../contracts/catalogue.js';
import { clip, isRecord, kebabCase } from '../contracts/text.js';
import { validate } from '../contracts/validate.js';
import { listSetting } from '../credentials/policy.js';
import { chooseCluster, type ClusterFlags, requireStandard } from './cluster-flags.js';
import { badInput } from './exit.js';
import { type Field, fieldsOf, hasFlag } from './fields.js';
import { readInputFile } from './files.js';
import { givenFlag, nestedFields } from './flags.js';
import { readClusters } from './cluster-list.js';
import { Origins } from './origins.js';
import { readArguments } from './positionals.js';

export interface InputFlags extends ClusterFlags, Record<string, unknown> {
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

type Draft = Record<string, unknown>;

export function sealKeys(given: string[] | undefined): string[] | undefined {
  return given ?? listSetting(process.env.SLIPWAY_SEAL_TO, /[\s,]+/);
}

function assign(draft: Draft, [key = '', ...rest]: readonly string[], value: unknown, flag: string): void {
  if (rest.length === 0) {
    // A flag adds to a section or a map of the file.
    draft[key] = isRecord(value) && isRecord(draft[key]) ? { ...draft[key], ...value } : value;
    return;
  }
  if (draft[key] === false) throw badInput(`${flag} has no effect, because ${key} is turned off`);
  if (!isRecord(draft[key])) draft[key] = {};
  assign(draft[key] as Draft, rest, value, flag);
}

/** In a file, `verify: true` and a bare `verify:` turn a section on. Where null resets a section, null stays. */
function expandSections(input: Draft, fields: readonly Field[]): void {
  for (const { path, canBeNull } of fields.filter(({ kind }) => kind === 'section')) {
    const value = path.reduce<unknown>((holder, key) => (isRecord(holder) ? holder[key] : undefined), input);
    if (value === true || (value === null && !canBeNull)) assign(input, path, {}, 'The file');
  }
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
async function addFleet(input: Draft, own: Field[], flags: InputFlags, origins: Origins): Promise<Field[]> {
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

/** The checked input, and whether its kubeconfigs are paths on this machine. */
export async function buildInput(
  workflow: WorkflowName,
  flags: InputFlags,
): Promise<{ input: Draft; isLocalPath: boolean }> {
  const origins = new Origins();
  const file = flags.file === undefined ? undefined : await readInputFile(flags.file);
  const input = file?.content ?? {};
  if (file) origins.addFile([], file);
  const fields = fieldsOf(workflow).filter(hasFlag);
  if (workflow === 'rollOut') fields.push(...(await addFleet(input, fields, flags, origins)));
  expandSections(input, fields);
  applyFlags(input, fields, flags, origins);
  applyArguments(input, workflow, fields, flags.words ?? [], origins);
  const check = () => validate(catalogue[workflow].input, input, (problem) => origins.describe(problem, fields));

  if (workflow === 'rollOut') {
    input.workflow = WORKFLOW_NAMES.find((name) => kebabCase(name) === input.workflow) ?? input.workflow;
    check();
    return { input, isLocalPath: flags.clusters !== undefined };
  }
  const inFile = input.cluster === undefined ? {} : input.cluster;
  const chosen = isRecord(inFile) ? await chooseCluster(flags, inFile) : undefined;
  input.cluster = chosen?.cluster ?? inFile;
  for (const name of chosen?.fromFlags ?? [])
    origins.addFlag(['cluster', name], name === 'name' ? '--cluster-name' : `--${kebabCase(name)}`);
  check();
  if (chosen?.standard) requireStandard(chosen.standard);
  return { input, isLocalPath: chosen?.isLocalPath ?? false };
}
