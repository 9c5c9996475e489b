import { ESLint } from 'eslint';
import ts from 'typescript-eslint';
import { expect, it } from 'vitest';
import { ROOT } from '../support/processes.js';

const eslint = new ESLint({ cwd: ROOT, overrideConfig: ts.configs.disableTypeChecked });
const importing = (path) => `export { thing } from '${path}';\n`;
const [IMPORTS, STATE] = ['@typescript-eslint/no-restricted-imports', 'slipway/no-module-state'];
const ONE_WAY = 'slipway/imports-go-one-way';

it.each([
  ['activities/nodes/new.ts', importing('../cluster/gpus/census.js'), []],
  ['activities/nodes/new.ts', importing('../ops/lock.js'), []],
  ['activities/cluster/workloads/new.ts', importing('../nodes/claims.js'), []],
  ['activities/nodes/new.ts', importing('../gpu/index.js'), [ONE_WAY]],
  ['activities/nodes/new.ts', importing('../index.js'), [ONE_WAY]],
  ['activities/nodes/new.ts', "export const load = () => import('../gpu/index.js');", [ONE_WAY]],
  ['activities/gpu/stack/new.ts', importing('../../nodes/index.js'), [ONE_WAY]],
  ['activities/cluster/workloads/new.ts', importing('../../nodes/drain.js'), [ONE_WAY]],
  ['activities/ops/new.ts', importing('../cluster/nodes/claims.js'), [ONE_WAY]],
  ['activities/cluster/nodes/new.ts', importing('../../../kube/writer.js'), [IMPORTS]],
  ['activities/certs/new.ts', importing('../../kube/writer.js'), [IMPORTS]],
  ['activities/certs/new.ts', importing('../../kube/access.js'), [IMPORTS]],
  ['activities/certs/new.ts', importing('@kubernetes/client-node'), [IMPORTS]],
  ['activities/ops/new.ts', importing('../gpu/index.js'), [ONE_WAY]],
  ['activities/runtime/new.ts', importing('../ops/writer.js'), [ONE_WAY]],
  ['activities/nodes/new.ts', 'export const spec = { unschedulable: true };', []],
  ['activities/nodes/new.ts', 'export const spec = { unschedulable: null };', ['no-restricted-syntax']],
  ['workflows/engine/new.ts', importing('../nodes.js'), [IMPORTS]],
  ['workflows/new.ts', importing('../kube/objects.js'), [IMPORTS]],
  ['cli/new.ts', importing('../kube/objects.js'), [IMPORTS]],
  ['workflows/new.ts', 'export const add = (all: string[]) => all.push("a");', []],
  ['workflows/new.ts', 'let count = 0; export const next = () => ++count;', [STATE, STATE]],
  ['workflows/new.ts', 'export const seen = new Set();', [STATE]],
  ['workflows/new.ts', 'const all: string[] = []; export const add = () => all.push("a");', [STATE]],
  ['contracts/new.ts', 'const last = { at: 0 }; export const mark = () => (last.at = 1);', [STATE]],
])('in %s, the linter judges: %s', async (file, code, rules) => {
  const [{ messages }] = await eslint.lintText(code, { filePath: `${ROOT}src/${file}` });
  expect(messages.map(({ ruleId }) => ruleId)).toEqual(rules);
});
