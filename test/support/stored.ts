// What the releases have stored: one folder of test/stored for each.
import { readdirSync, readFileSync } from 'node:fs';
import { z } from 'zod';
import { ROOT } from './processes.js';

export const RELEASES = {
  '0.1.0': { commit: '8200c65', format: 1 },
  '0.2.0': { commit: '35cc47a', format: 2 },
};

export const readStored = (release, file) => readFileSync(`${ROOT}test/stored/${release}/${file}`, 'utf8');

export const storedLines = (release, name) =>
  readStored(release, `${name}.jsonl`)
    .trim()
    .split('\n')
    .map((line) => JSON.parse(line));

export function storedHistories(release) {
  return readdirSync(`${ROOT}test/stored/${release}/histories`).map((file) => {
    const history = JSON.parse(readStored(release, `histories/${file}`));
    return { name: `${release}/${file}`, history, start: history.events[0].workflowExecutionStartedEventAttributes };
  });
}

/** The input schemas of a build's workflows and activities. */
export async function schemasOf(dir) {
  const { catalogue, nodeRun } = await import(`${dir}/contracts/catalogue.js`);
  const { createActivities } = await import(`${dir}/activities/index.js`);
  const pick = (entries, key) =>
    Object.fromEntries(Object.entries(entries).flatMap(([name, entry]) => (entry[key] ? [[name, entry[key]]] : [])));
  return {
    workflows: pick({ ...catalogue, slipwayMaintainNode: nodeRun }, 'input'),
    activities: pick(createActivities({}), 'schema'),
  };
}

function defaultsOf({ properties = {}, anyOf = [], items }, path) {
  return [
    ...Object.entries(properties).flatMap(([name, field]) => [
      ...('default' in field ? [[`${path}${name}`, field.default]] : []),
      ...defaultsOf(field, `${path}${name}.`),
    ]),
    ...[...anyOf, ...(items ? [items] : [])].flatMap((part) => defaultsOf(part, path)),
  ];
}

/** Every default by its path, for each workflow and activity. */
export function defaultsIn({ workflows, activities }, prepare = (schema) => schema) {
  const ofEach = (kind, schemas) =>
    Object.entries(schemas).map(([name, schema]) => [
      `${kind} ${name}`,
      Object.fromEntries(defaultsOf(z.toJSONSchema(prepare(schema), { io: 'input' }), '')),
    ]);
  return Object.fromEntries([...ofEach('workflow', workflows), ...ofEach('activity', activities)]);
}
