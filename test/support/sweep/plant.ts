import { cpSync, existsSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { expect } from 'vitest';
import { ROOT } from '../processes.js';

/** Replaces the stack's worker by one whose activities have `wrong` in place of the code `right`. */
export async function plantBug(stack, module, right, wrong = '') {
  const copy = `${stack.dir}/planted`;
  for (const path of ['dist', 'package.json']) cpSync(ROOT + path, `${copy}/${path}`, { recursive: true });
  if (!existsSync(`${copy}/node_modules`)) symlinkSync(`${ROOT}node_modules`, `${copy}/node_modules`);
  const file = `${copy}/dist/activities/${module}.js`;
  const code = readFileSync(file, 'utf8');
  expect(code, 'the place for the bug').toContain(right);
  writeFileSync(file, code.replace(right, wrong));
  await stack.worker.kill();
  stack.worker = await stack.startWorker({}, (stack.main = `${copy}/dist/cli/main.js`));
}
