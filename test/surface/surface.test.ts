import { readFileSync } from 'node:fs';
import ts from 'typescript';
import { describe, expect, it } from 'vitest';
import { z } from 'zod';
import { referencePage } from '../../scripts/reference.js';
import { createActivities } from '../../src/activities/index.js';
import { fullNameOf } from '../../src/cli/help.js';
import { rbacObjects } from '../../src/cli/rbac.js';
import { jsonSchemaOf, WORKFLOW_NAMES } from '../../src/contracts/catalogue.js';
import { fleetJsonSchema } from '../../src/contracts/fleet-file.js';
import * as registered from '../../src/workflows/registered.js';
import { commandsIn, newProgram } from '../support/command-line.js';
import { ROOT, slipway } from '../support/processes.js';

const withoutProse = (schemas, indent) =>
  JSON.stringify(
    schemas,
    (key, value) => (key === 'description' && typeof value === 'string' ? undefined : value),
    indent,
  );

const { exports } = JSON.parse(readFileSync(`${ROOT}package.json`, 'utf8'));
const entries = Object.entries(exports).filter(([, { types }]) => types);
const program = ts.createProgram(
  entries.map(([, { types }]) => ROOT + types),
  { module: ts.ModuleKind.NodeNext, strict: true, types: [] },
);
const checker = program.getTypeChecker();
const exportsOf = ({ types }) =>
  checker.getExportsOfModule(checker.getSymbolAtLocation(program.getSourceFile(ROOT + types.slice(2))));

/** An activity's result has no schema, so its published type stands for one. */
function resultFieldsOf(name) {
  const activities = exportsOf(exports['./activities']).find((symbol) => symbol.name === 'Activities');
  const activity = checker.getTypeOfSymbol(checker.getDeclaredTypeOfSymbol(activities).getProperty(name));
  const result = checker.getAwaitedType(activity.getCallSignatures()[0].getReturnType());
  const fields = (result.isUnion() ? result.types : [result]).flatMap((variant) =>
    variant.getProperties().flatMap((field) => {
      const type = checker.getBaseTypeOfLiteralType(checker.getNonNullableType(checker.getTypeOfSymbol(field)));
      return type.flags & ts.TypeFlags.Never
        ? []
        : `${field.name}: ${type.flags & ts.TypeFlags.Object ? 'object' : checker.typeToString(type)}`;
    }),
  );
  return [...new Set(fields)].sort();
}

// A changed snapshot is a changed public contract: only additions may pass. `npm test -- -u` accepts one.
describe('the public surface', () => {
  it.each(WORKFLOW_NAMES)('keeps the schemas of %s', async (name) => {
    const schemas = { input: jsonSchemaOf(name, 'input'), result: jsonSchemaOf(name, 'result') };
    await expect(withoutProse(schemas, 1)).toMatchFileSnapshot(`__snapshots__/${name}.json`);
  });

  it('keeps the schema of the fleet file', async () => {
    const { $defs, ...own } = fleetJsonSchema();
    await expect(withoutProse(own, 1)).toMatchFileSnapshot('__snapshots__/fleet-file.json');
  });

  // Private activities count too: a run in flight has scheduled them, and reads their results.
  it.each(Object.entries(createActivities({})).filter(([, { schema }]) => schema))(
    'keeps the input and the result of the activity %s',
    async (name, { schema }) => {
      const lines = [withoutProse(z.toJSONSchema(schema, { io: 'input' })), ...resultFieldsOf(name)];
      await expect(lines.join('\n')).toMatchFileSnapshot(`__snapshots__/activities/${name}.txt`);
    },
  );

  it('keeps every command and flag, hidden ones too', async () => {
    const lines = commandsIn(newProgram()).flatMap((command) => {
      const name = fullNameOf(command).replace('slipway ', '');
      const options = command.options.map(
        ({ flags, defaultValue }) => `${name} ${flags}${defaultValue ? ` = ${defaultValue}` : ''}`,
      );
      return [`${name} ${command.usage()}`, ...options];
    });
    await expect(lines.sort().join('\n')).toMatchFileSnapshot('__snapshots__/flags.txt');
  });

  it.each(WORKFLOW_NAMES.filter((name) => name !== 'rollOut'))('keeps the permissions of %s', async (name) => {
    const { code, stdout, stderr } = await slipway(['rbac', name, '--namespace', 'own']).done;
    expect(code, stderr).toBe(0);
    await expect(stdout).toMatchFileSnapshot(`__snapshots__/permissions/${name}.yaml`);
  });

  it('gives the chart the same permissions', async () => {
    const entries = WORKFLOW_NAMES.filter((name) => name !== 'rollOut').map((name) => {
      const roles = rbacObjects([name], { name, namespaces: ['own'], subjects: [] });
      const byScope = Object.fromEntries(roles.map(({ metadata, rules }) => [metadata.namespace ?? '', rules]));
      return `"${name}": ${JSON.stringify(byScope)}`;
    });
    await expect(`{\n${entries.join(',\n')}\n}\n`).toMatchFileSnapshot(`${ROOT}deploy/chart/permissions.json`);
  });

  it('keeps its exports and their types', async () => {
    const printer = ts.createPrinter({ removeComments: true });
    function declarationOf(exported) {
      const [declaration] = (exported.flags & ts.SymbolFlags.Alias ? checker.getAliasedSymbol(exported) : exported)
        .declarations;
      const text = printer.printNode(ts.EmitHint.Unspecified, declaration, declaration.getSourceFile());
      // The activities' inputs and results are their workflows', which the schemas hold.
      return exported.name === 'createActivities'
        ? `createActivities: ${Object.keys(createActivities({}))}`
        : text.replace(/^ +private .*\n/gm, '');
    }
    const listing = entries.flatMap(([path, entry]) => [
      `// slipway${path.slice(1)}`,
      ...exportsOf(entry)
        .sort((a, b) => a.name.localeCompare(b.name))
        .map(declarationOf),
    ]);
    await expect(listing.join('\n')).toMatchFileSnapshot('__snapshots__/exports.txt');
  });

  it('registers each workflow of the catalogue, and documents it', async () => {
    expect(Object.keys(registered).sort()).toEqual(WORKFLOW_NAMES.toSorted());
    await expect(referencePage()).toMatchFileSnapshot(`${ROOT}docs/reference.md`);
  });
});
