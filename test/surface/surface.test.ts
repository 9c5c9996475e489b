import { readdirSync, readFileSync } from 'node:fs';
import { DefaultLogger, Runtime, Worker } from '@temporalio/worker';
import ts from 'typescript';
import { describe, expect, it } from 'vitest';
import { referencePage } from '../../scripts/reference.js';
import { createActivities } from '../../src/activities/index.js';
import { jsonSchemaOf, WORKFLOW_NAMES } from '../../src/contracts/catalogue.js';
import * as registered from '../../src/workflows/registered.js';
import { ROOT } from '../support/processes.js';

// A changed snapshot is a changed public contract: only additions may pass. `npm test -- -u` accepts one.
describe('the public surface', () => {
  it.each(WORKFLOW_NAMES)('keeps the schemas of %s', async (name) => {
    const schemas = { input: jsonSchemaOf(name, 'input'), result: jsonSchemaOf(name, 'result') };
    const withoutProse = JSON.stringify(
      schemas,
      (key, value) => (key === 'description' && typeof value === 'string' ? undefined : value),
      1,
    );
    await expect(withoutProse).toMatchFileSnapshot(`__snapshots__/${name}.json`);
  });

  it('keeps its exports and their types', async () => {
    const { exports } = JSON.parse(readFileSync(`${ROOT}package.json`, 'utf8'));
    const entries = Object.entries(exports).filter(([, { types }]) => types);
    const program = ts.createProgram(
      entries.map(([, { types }]) => ROOT + types),
      { module: ts.ModuleKind.NodeNext, strict: true, types: [] },
    );
    const checker = program.getTypeChecker();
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
    const listing = entries.flatMap(([path, { types }]) => {
      const symbols = checker.getExportsOfModule(
        checker.getSymbolAtLocation(program.getSourceFile(ROOT + types.slice(2))),
      );
      return [`// slipway${path.slice(1)}`, ...symbols.sort((a, b) => a.name.localeCompare(b.name)).map(declarationOf)];
    });
    await expect(listing.join('\n')).toMatchFileSnapshot('__snapshots__/exports.txt');
  });

  it('registers each workflow of the catalogue, and documents it', async () => {
    expect(Object.keys(registered).sort()).toEqual(WORKFLOW_NAMES.toSorted());
    await expect(referencePage()).toMatchFileSnapshot(`${ROOT}docs/reference.md`);
  });
});

describe('recorded histories', () => {
  Runtime.install({
    logger: new DefaultLogger('ERROR'),
    telemetryOptions: { logging: { filter: { core: 'ERROR', other: 'ERROR' } } },
  });
  const workflowBundle = { codePath: `${ROOT}dist/workflow-bundle.js` };
  const read = (file) => JSON.parse(readFileSync(`${ROOT}test/histories/${file}`, 'utf8'));
  const startOf = ({ events }) => events[0].workflowExecutionStartedEventAttributes;
  const histories = readdirSync(`${ROOT}test/histories`)
    .map(read)
    .map((history) => ({ workflowId: startOf(history).workflowId, history }));

  it('cover every workflow', () => {
    const types = histories.map(({ history }) => startOf(history).workflowType.name);
    expect(new Set(types)).toEqual(new Set(WORKFLOW_NAMES));
  });

  it('replay, and one with another step does not', async () => {
    const altered = JSON.parse(
      JSON.stringify(read('bringUp-paused.json')).replaceAll('"name":"deployDevicePlugin"', '"name":"untaint"'),
    );
    const failed = [];
    for await (const { workflowId, error } of Worker.runReplayHistories({ workflowBundle }, [
      ...histories,
      { workflowId: 'altered', history: altered },
    ])) {
      if (error) failed.push(`${workflowId}: ${error.name}`);
    }
    expect(failed).toEqual(['altered: DeterminismViolationError']);
  });
});
