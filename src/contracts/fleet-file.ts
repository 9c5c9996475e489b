// A fleet file, and what it means for a cluster, a roll-out and the schedules. Pure.
import { z } from 'zod';
import { catalogue, WORKFLOW_NAMES, type WorkflowName } from './catalogue.js';
import { type Cluster, cluster } from './cluster.js';
import { clusterApiSource, fromClusterApi, namesTakenBy } from './cluster-api.js';
import { Failure } from './failures.js';
import { EVERYWHERE, type Member, MOST_CLUSTERS } from './fleet.js';
import { dnsLabel, labelKey, labelValue, objectName } from './names.js';
import { oneTiming, timing, type Timing } from './schedule.js';
import { formatSelector, nodeSelector, parseSelector, satisfies, type Selector } from './selectors.js';
import { nearest } from './suggest.js';
import { canonical, clip, few, isRecord } from './text.js';
import { type Problem, problemsOf, REQUIRED } from './validate.js';

type Fields = Record<string, unknown>;

/** Any part of a workflow's input. `inputOf` lets the JSON Schema name that workflow's fields. */
const partOf = (workflow: WorkflowName) => z.record(z.string(), z.unknown()).meta({ inputOf: workflow });

const settings = z
  .strictObject(
    Object.fromEntries(WORKFLOW_NAMES.map((name) => [name, partOf(name).optional()])) as Record<
      WorkflowName,
      z.ZodOptional<ReturnType<typeof partOf>>
    >,
  )
  .optional();

const ownSchedule = z.strictObject({ ...timing, input: partOf('maintainCluster').optional() }).check(oneTiming);

const entry = cluster.safeExtend({
  name: objectName.max(100).describe("The cluster's name, for --cluster and in lists"),
  labels: z.record(labelKey, labelValue).optional().describe('For selectors'),
  settings: settings.describe('By workflow: fields that replace the shared settings on this cluster'),
  schedules: z
    .record(dnsLabel, z.union([ownSchedule, z.literal(false)]))
    .optional()
    .describe('By schedule: what differs on this cluster, or false to leave the cluster out'),
});

const schedule = z
  .strictObject({
    ...timing,
    selector: nodeSelector.optional().describe('Label selector of the clusters. Default: all'),
    clusterApi: z.boolean().optional().describe("false leaves Cluster API's clusters out"),
    input: partOf('maintainCluster').describe('The input of maintainCluster, without the cluster'),
  })
  .check(oneTiming);

const shape = z.strictObject({
  name: dnsLabel.describe('Marks the schedules that this fleet owns. No other fleet may have the same name'),
  clusters: z.array(entry).max(MOST_CLUSTERS).default([]),
  clusterApi: clusterApiSource.optional().describe('Also take the clusters that Cluster API has when a run starts'),
  settings: settings.describe('By workflow: fields that every run on the fleet gets, unless its command gives them'),
  schedules: z.record(dnsLabel, schedule).default({}).describe('What "slipway schedule apply" creates, by name'),
});

export type Fleet = z.output<typeof shape>;
type Entry = Fleet['clusters'][number];

/** Half of one of these with half of another would be a choice that nobody has made. */
const ONE_CHOICE = [['nodes', 'nodeSelector'], ['every', 'cron'], ['action']];

/** Later layers win, field by field. A list is one value. */
export function overlay(...layers: (Fields | undefined)[]): Fields {
  return layers.reduce<Fields>((under, over = {}) => {
    const replaced = ONE_CHOICE.filter((keys) => keys.some((key) => key in over)).flat();
    const kept = Object.fromEntries(Object.entries(under).filter(([key]) => !replaced.includes(key)));
    const merged = Object.entries(over).map(([key, value]) => {
      const below = kept[key];
      return [key, isRecord(below) && isRecord(value) ? overlay(below, value) : value] as const;
    });
    return { ...kept, ...Object.fromEntries(merged) };
  }, {});
}

const valueAt = (value: unknown, path: Problem['path']) =>
  path.reduce<unknown>((holder, key) => (holder as Record<PropertyKey, unknown> | undefined)?.[key], value);

/** What is wrong with the fields that `part` gives. A command may still add those that it lacks. */
function problemsOfPart(workflow: WorkflowName, part: Fields): Problem[] {
  const misplaced = ['cluster', 'clusters', 'clusterApi'].filter((key) => key in part);
  if (misplaced.length > 0) return misplaced.map((key) => ({ path: [key], message: 'cannot be a setting' }));
  return problemsOf(catalogue[workflow].input, part).filter(
    ({ path, message }) => path.length > 0 && message !== REQUIRED && valueAt(part, path) !== undefined,
  );
}

function findProblems(fleet: Fleet): Problem[] {
  const below = (start: Problem['path'], problems: Problem[]) =>
    problems.map(({ path, message }) => ({ path: [...start, ...path], message }));
  const ofSettings = (given: Fleet['settings']) =>
    WORKFLOW_NAMES.flatMap((name) =>
      given?.[name] ? below(['settings', name], problemsOfPart(name, given[name])) : [],
    );
  const ofPass = (part: Fields, shared?: Fields) => {
    const problems = problemsOfPart('maintainCluster', part);
    const whole = { ...overlay(shared, part), cluster: { inCluster: true } };
    return below(['input'], problems.length > 0 ? problems : problemsOf(catalogue.maintainCluster.input, whole));
  };
  // A misspelt selector would delete the schedule on every cluster.
  const ofSelector = ({ selector, clusterApi = true }: Fleet['schedules'][string]) =>
    nodeSelector.safeParse(selector).success &&
    !(fleet.clusterApi && clusterApi) &&
    listedIn(fleet, selector).length === 0
      ? [{ path: ['selector'], message: 'matches no cluster' }]
      : [];
  const seen = new Set<string>();
  const isRepeated = (key: string) => seen.size === seen.add(key).size;

  const ofClusters = fleet.clusters.flatMap((one, place) => {
    const { name, ...address } = referenceOf(one);
    const ofSchedules = Object.entries(one.schedules ?? {}).flatMap(([key, own]) => {
      const shared = fleet.schedules[key];
      if (!shared) return [{ path: ['schedules', key], message: "is not one of the fleet's schedules" }];
      return own && own.input ? below(['schedules', key], ofPass(own.input, shared.input)) : [];
    });
    return below(
      ['clusters', place],
      [
        ...(isRepeated(one.name) ? [{ path: ['name'], message: 'is the name of an earlier cluster' }] : []),
        ...(isRepeated(canonical(address)) ? [{ path: [], message: 'is in the list twice' }] : []),
        ...ofSettings(one.settings),
        ...ofSchedules,
      ],
    );
  });
  return [
    ...(fleet.clusters.length === 0 && !fleet.clusterApi ? [{ path: ['clusters'], message: 'must not be empty' }] : []),
    ...ofSettings(fleet.settings),
    ...Object.entries(fleet.schedules).flatMap(([key, one]) =>
      below(['schedules', key], [...ofPass(one.input), ...ofSelector(one)]),
    ),
    ...ofClusters,
  ];
}

export const fleetFile = shape.superRefine((fleet, context) => {
  for (const { path, message } of findProblems(fleet)) context.addIssue({ code: 'custom', path: [...path], message });
});

export type FleetFile = z.input<typeof fleetFile>;

function referenceOf({ labels, settings, schedules, ...reference }: Entry): Cluster {
  return reference;
}

/** A name that the file lacks is taken for one of Cluster API's. */
export function findCluster(
  fleet: Fleet,
  name: string,
  workflow: WorkflowName,
): { cluster: Cluster; settings: Fields } {
  const listed = fleet.clusters.find((one) => one.name === name);
  const settings = overlay(fleet.settings?.[workflow], listed?.settings?.[workflow]);
  if (listed) return { cluster: referenceOf(listed), settings };
  if (fleet.clusterApi && !fleet.clusterApi.except?.includes(name) && objectName.safeParse(name).success)
    return { cluster: fromClusterApi(fleet.clusterApi, name), settings };
  const names = fleet.clusters.map((one) => one.name);
  const meant = nearest(name, names);
  const advice = meant ? `Did you mean ${meant}?` : `It has ${few(names, 10)}`;
  throw new Failure(
    'InvalidInput',
    'BadArgument',
    `The fleet ${fleet.name} has no cluster "${clip(name, 100)}". ${advice}`,
  );
}

function listedIn({ clusters }: Fleet, selector: Selector | undefined): Entry[] {
  const requirements = selector ? parseSelector(selector) : [];
  return clusters.filter(({ labels }) => satisfies(labels, requirements));
}

function select(fleet: Fleet, selector: Selector | undefined) {
  const { clusters, clusterApi } = fleet;
  const terms = [clusterApi?.selector, selector].flatMap((one) => (one ? formatSelector(one) : []));
  // A listed cluster that the selector leaves out must not return by way of Cluster API.
  const except = clusterApi && [...new Set([...(clusterApi.except ?? []), ...namesTakenBy(clusters, clusterApi)])];
  return {
    listed: listedIn(fleet, selector),
    clusterApi: clusterApi && { ...clusterApi, selector: terms.join() || undefined, except },
  };
}

/** The part of a roll-out's input that the fleet decides. `given` is what the command says of the workflow's input. */
export function toRollOut(fleet: Fleet, selector: Selector | undefined, workflow: WorkflowName, given: Fields) {
  const { listed, clusterApi } = select(fleet, selector);
  const shared = fleet.settings?.[workflow];
  const clusters = listed.map((one): Member => {
    const own = one.settings?.[workflow];
    return { ...referenceOf(one), ...(own && { input: overlay(shared, own, given) }) };
  });
  return { clusters, clusterApi, input: overlay(shared, given) };
}

export interface WantedSchedule extends Timing {
  id: string;
  /** Its name in the fleet. The one schedule of Cluster API's clusters has none. */
  cluster?: string;
  workflow: 'maintainCluster' | 'rollOut';
  input: Fields;
}

/** These ids are stored. Only a cluster's name may hold a dot, so no two are alike. */
export function schedulesOf(fleet: Fleet): WantedSchedule[] {
  return Object.entries(fleet.schedules).flatMap(([name, { selector, clusterApi: takesFound = true, ...shared }]) => {
    const { listed, clusterApi } = select(fleet, selector);
    const ofListed = listed.flatMap((one): WantedSchedule[] => {
      const own = one.schedules?.[name];
      if (own === false) return [];
      const { input, ...when } = overlay(shared, own) as typeof shared;
      const id = `${fleet.name}.${one.name}.${name}`;
      return [
        { ...when, id, cluster: one.name, workflow: 'maintainCluster', input: { ...input, cluster: referenceOf(one) } },
      ];
    });
    if (!clusterApi || !takesFound) return ofListed;
    const {
      input: { dryRun, ...input },
      ...when
    } = shared;
    const rollOut = { ...EVERYWHERE, workflow: 'maintainCluster', input, dryRun, clusterApi };
    return [...ofListed, { ...when, id: `${fleet.name}.${name}`, workflow: 'rollOut', input: rollOut }];
  });
}

/** With the fields of each workflow under `settings`, none of them required. */
export function fleetJsonSchema(): z.core.JSONSchema.JSONSchema {
  const schema = z.toJSONSchema(fleetFile, {
    io: 'input',
    override({ jsonSchema }) {
      const { inputOf, description } = jsonSchema;
      if (typeof inputOf !== 'string') return;
      for (const key of Object.keys(jsonSchema)) delete jsonSchema[key];
      Object.assign(jsonSchema, { description, $ref: `#/$defs/${inputOf}` });
    },
  });
  const parts = WORKFLOW_NAMES.map((name) => {
    const override = ({ jsonSchema }: { jsonSchema: { required?: string[] } }) => void delete jsonSchema.required;
    const { $schema, properties = {}, ...rest } = z.toJSONSchema(catalogue[name].input, { io: 'input', override });
    const { cluster, clusters, clusterApi, ...fields } = properties;
    return [name, { ...rest, properties: fields }] as const;
  });
  return { title: 'Slipway fleet', ...schema, $defs: Object.fromEntries(parts) };
}
