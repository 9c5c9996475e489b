import type { z } from 'zod';
import { catalogue, jsonSchemaOf, WORKFLOW_NAMES, type WorkflowName } from '../contracts/catalogue.js';
import { spell } from './spellings.js';

type Schema = z.core.JSONSchema.JSONSchema;

/** A field of a workflow's input. A section is an object of more fields. */
export interface Field {
  path: string[];
  /** Its flags, without the dashes. Help shows only the first. */
  spellings: string[];
  short?: string | undefined;
  kind: 'section' | 'switch' | 'number' | 'text' | 'list' | 'map';
  /** What stands for its value in help. */
  placeholder: string;
  description: string;
  standard: unknown;
  isRequired: boolean;
  canBeFalse: boolean;
  canBeNull: boolean;
}

function branchesOf(schema: Schema): Schema[] {
  if (Array.isArray(schema.type)) return (schema.type as Schema['type'][]).map((type) => ({ ...schema, type }));
  return schema.anyOf ? schema.anyOf.flatMap(branchesOf) : [schema];
}

function kindOf({ type, properties }: Schema): Field['kind'] {
  if (properties) return 'section';
  if (type === 'integer' || type === 'number') return 'number';
  if (type === 'array') return 'list';
  if (type === 'object') return 'map';
  return type === 'boolean' ? 'switch' : 'text';
}

function walk(schema: Schema, parent: string[]): Field[] {
  return Object.entries(schema.properties as Record<string, Schema>).flatMap(([name, property]) => {
    const branches = branchesOf(property);
    const main = branches[0] ?? property;
    const format = JSON.stringify(property).includes('"selector"') ? 'selector' : main.format?.replace('go-', '');
    const kind = kindOf(main);
    const path = [...parent, name];
    const field: Field = {
      path,
      ...spell(path),
      kind,
      placeholder: kind === 'text' ? (main.enum?.join('|') ?? format ?? kind) : kind,
      description: property.description ?? '',
      standard: property.default,
      isRequired: schema.required?.includes(name) ?? false,
      canBeFalse: kind === 'switch' || branches.some((branch) => branch.const === false),
      canBeNull: branches.some((branch) => branch.type === 'null'),
    };
    return kind === 'section' ? [field, ...walk(main, field.path)] : [field];
  });
}

/** The fields of an input but its cluster, whose flags are the same for every workflow. */
export function fieldsOf(workflow: WorkflowName): Field[] {
  return walk(jsonSchemaOf(workflow, 'input'), []).filter(({ path }) => path[0] !== 'cluster');
}

/** These hold objects, which only a file can give. */
export function hasFlag({ path }: Field): boolean {
  return !['clusters', 'input', 'nodePools', 'pod'].includes(path.at(-1) ?? '');
}

export interface CommandSpec {
  workflow: WorkflowName;
  description: string;
  examples: readonly string[];
  fields: Field[];
}

/** The build stores this, because loading the schemas would double the time that --help takes. */
export function commandSpecs(): CommandSpec[] {
  return WORKFLOW_NAMES.map((workflow) => {
    const { description, examples } = catalogue[workflow];
    return { workflow, description, examples, fields: fieldsOf(workflow).filter(hasFlag) };
  });
}
