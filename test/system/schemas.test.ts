import { expect, it } from 'vitest';
import { jsonSchemaOf, WORKFLOW_NAMES } from '../../src/contracts/catalogue.js';
import { fleetJsonSchema } from '../../src/contracts/fleet-file.js';
import { defineKind } from '../../src/kube/objects.js';
import { launch } from '../support/processes.js';
import { useStack } from '../support/use-stack.js';

const stack = useStack({ worker: false, simulated: false });
const found = new Set();
JSON.stringify(
  [fleetJsonSchema(), WORKFLOW_NAMES.map((name) => ['input', 'result'].map((part) => jsonSchemaOf(name, part)))],
  (key, value) => (key === 'pattern' && found.add(value), value),
);
const patterns = [...found];

it('has only patterns that Python compiles', async () => {
  const script = 'import json, re, sys; print(len([re.compile(one) for one in json.load(sys.stdin)]))';
  const { stdout, stderr } = await launch('python3', ['-c', script], { stdin: JSON.stringify(patterns) }).done;
  expect([patterns.length > 10, Number(stdout), stderr]).toEqual([true, patterns.length, '']);
});

it("has only patterns that Go compiles, as the API server's check of a CRD shows", async () => {
  const properties = Object.fromEntries(patterns.map((pattern, index) => [`p${index}`, { type: 'string', pattern }]));
  const versions = [
    { name: 'v1', served: true, storage: true, schema: { openAPIV3Schema: { type: 'object', properties } } },
  ];
  const spec = { group: 'example.com', scope: 'Cluster', names: { plural: 'patterns', kind: 'Pattern' }, versions };
  const kind = defineKind('apiextensions.k8s.io/v1', 'CustomResourceDefinition');
  const body = { apiVersion: kind.apiVersion, kind: kind.kind, metadata: { name: 'patterns.example.com' }, spec };
  expect(await stack.kube.objects.call('POST', kind, {}, { query: { dryRun: 'All' }, body })).toMatchObject({ spec });
});
