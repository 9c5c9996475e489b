import { execFileSync } from 'node:child_process';
import { join } from 'node:path';
import { beforeAll, expect, it } from 'vitest';
import { parse } from 'yaml';
import { blocksOf } from '../support/markdown.js';
import { launch, ROOT, slipway } from '../support/processes.js';
import { GPU_LABEL } from '../support/stack.js';
import { useStack } from '../support/use-stack.js';

const stack = useStack();
const EXAMPLE = `${ROOT}examples/python`;
const python = (args, options) => launch(join(stack.dir, 'venv/bin/python'), args, { env: stack.env, ...options });
const schemaOf = async (name) => stack.file(`${name}.json`, (await slipway(['schema', name]).done).stdout);

beforeAll(() => {
  execFileSync('python3', ['-m', 'venv', join(stack.dir, 'venv')]);
  execFileSync(join(stack.dir, 'venv/bin/pip'), ['install', '--quiet', '-r', `${EXAMPLE}/requirements.txt`]);
});

it("starts a bring-up with Temporal's Python SDK, reads its progress, and cancels it", async () => {
  await stack.addNode('a', { labels: GPU_LABEL });
  const args = [`${EXAMPLE}/pipeline.py`, await schemaOf('bring-up'), 'prod', stack.kubeconfigOf('bringUp')];
  expect(await python([...args, '-1']).done).toMatchObject({
    code: 2,
    stderr: expect.stringContaining('devicePlugin'),
  });

  const waiting = python([...args, '2']);
  await waiting.says(/Deploy the device plugin: .*2 /);
  expect(await waiting.kill('SIGTERM')).toMatchObject({ code: 130, stderr: 'Cancelled\n' });
  expect((await (await stack.slipway.attach('bring-up-prod')).status()).state).toBe('cancelled');

  expect(await python(args).done).toMatchObject({ code: 0, stdout: expect.stringContaining('4 GPUs allocatable') });
});

it("has a schema that accepts the manual's fleet file, and names a wrong setting", async () => {
  const fleet = parse(blocksOf('docs/fleet.md', 'yaml').find((block) => block.includes('schedule apply')));
  const script =
    'import json, jsonschema, sys; jsonschema.validate(json.load(sys.stdin), json.load(open(sys.argv[1])))';
  const schema = await schemaOf('fleet');
  const check = (file) => python(['-c', script, schema], { stdin: JSON.stringify(file) }).done;
  expect(await check(fleet)).toMatchObject({ code: 0 });
  expect((await check({ ...fleet, settings: { drain: { maxParalel: 2 } } })).stderr).toContain(
    "'maxParalel' was unexpected",
  );
});
