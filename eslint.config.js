import { readdirSync } from 'node:fs';
import { dirname, relative, resolve, sep } from 'node:path';
import { fileURLToPath } from 'node:url';
import js from '@eslint/js';
import { defineConfig } from 'eslint/config';
import ts from 'typescript-eslint';

/** What each layer may import, besides itself and `contracts`. */
const LAYERS = {
  contracts: [],
  common: [],
  credentials: ['common'],
  kube: ['common', 'credentials'],
  programs: [],
  activities: ['common', 'kube', 'credentials', 'programs', 'connection'],
  workflows: [],
  worker: ['activities', 'credentials', 'connection'],
  connection: [],
  client: ['common', 'credentials', 'connection'],
  embedded: ['common', 'programs'],
  demo: ['kube', 'credentials', 'programs'],
  cli: ['common', 'client', 'worker', 'embedded', 'demo', 'credentials', 'connection', 'programs'],
};

const ACTIVITIES = fileURLToPath(new URL('src/activities', import.meta.url));
const AREAS = readdirSync(ACTIVITIES).filter((name) => !/^(runtime|ops|cluster|index\.ts)$/.test(name));
const UP = '^(\\./|(\\.\\./)+)';

function layerPatterns(layer) {
  const forbidden = Object.keys(LAYERS).filter((other) => ![layer, 'contracts', ...LAYERS[layer]].includes(other));
  const patterns = forbidden.map((other) => ({
    // kube/ has a connection.ts of its own.
    regex: `${layer === 'kube' ? '^\\.\\./' : UP}${other}(/|\\.js$)`,
    allowTypeImports: layer === 'workflows' && other === 'activities',
    message: `${layer} may not import ${other}.`,
  }));
  if (layer !== 'kube') {
    patterns.push({
      regex: '^@kubernetes/',
      allowTypeImports: layer === 'activities',
      message: 'Only kube/ loads client-node.',
    });
  }
  if (layer === 'contracts' || layer === 'workflows') patterns.push({ regex: '^node:', message: 'No I/O here.' });
  return patterns;
}

/** What each folder of activities/ may not import. An area may import all three, and no other area. */
const SHARED = { runtime: ['ops', 'cluster', ...AREAS], ops: ['cluster', ...AREAS], cluster: AREAS };

/** An import is judged by the file that it reaches, since cluster/nodes/ and the area nodes/ have one name. */
const importsGoOneWay = {
  create(context) {
    const folderOf = (path) => relative(ACTIVITIES, path).split(sep)[0];
    const own = folderOf(context.filename);
    const forbidden = [...(SHARED[own] ?? AREAS.filter((area) => area !== own)), 'index.js'];
    function check({ source }) {
      const other = source?.value?.startsWith('.') && folderOf(resolve(dirname(context.filename), source.value));
      if (forbidden.includes(other)) context.report({ node: source, message: `${own}/ may not import ${other}.` });
    }
    return { 'ImportDeclaration, ImportExpression, ExportNamedDeclaration, ExportAllDeclaration': check };
  },
};

const NO_DIRECT_WRITES = {
  regex: '/kube/(access|connection|exec|session|transport|writer)\\.js$',
  allowTypeImports: true,
  message: 'An area reads through attempt.kube, and writes through attempt.writer.',
};

function restrictImports(files, patterns) {
  return { files, rules: { '@typescript-eslint/no-restricted-imports': ['error', { patterns }] } };
}

/** A spread of a literal only saves lines, and turns off the check for excess properties. */
const NO_LITERAL_SPREAD = {
  selector: 'ObjectExpression > SpreadElement > ObjectExpression',
  message: 'Write the properties out.',
};

const ONLY_IN_THE_GATE = {
  selector: "ObjectExpression > Property[key.name='unschedulable']:not([value.value=true])",
  message: 'Only returnToService, in cluster/nodes/gate.ts, lifts a cordon.',
};

const TOP_LEVEL = ':matches(Program, Program > ExportNamedDeclaration) > VariableDeclaration';
const SHARED_STATE = 'All runs on a worker share this module, so it must keep no state.';

/** Whether a member access starts at a variable of the module, as in `cache.items[key]`. */
function startsAtModule(node, sourceCode) {
  if (node.type === 'MemberExpression') return startsAtModule(node.object, sourceCode);
  if (node.type !== 'Identifier') return false;
  let scope = sourceCode.getScope(node);
  while (scope && !scope.set.has(node.name)) scope = scope.upper;
  return scope?.type === 'module' || node.name === 'globalThis';
}

const noModuleState = {
  create(context) {
    const report = (node) => context.report({ node, message: SHARED_STATE });
    const reportIfShared = (node) => startsAtModule(node, context.sourceCode) && report(node);
    const mutators = '/^(push|pop|shift|unshift|splice|sort|reverse|fill|set|add|delete|clear)$/';
    return {
      [`${TOP_LEVEL}[kind!='const']`]: report,
      [`${TOP_LEVEL} > VariableDeclarator > NewExpression[callee.name!='RegExp']`]: report,
      'PropertyDefinition[static=true]': report,
      AssignmentExpression: ({ left }) => reportIfShared(left),
      "UpdateExpression, UnaryExpression[operator='delete']": ({ argument }) => reportIfShared(argument),
      [`CallExpression[callee.property.name=${mutators}]`]: ({ callee }) => reportIfShared(callee),
      "CallExpression[callee.object.name='Object'][callee.property.name='assign']": (call) =>
        reportIfShared(call.arguments[0]),
    };
  },
};

export default defineConfig(
  { ignores: ['dist', 'test-results'] },
  { plugins: { slipway: { rules: { 'no-module-state': noModuleState, 'imports-go-one-way': importsGoOneWay } } } },
  js.configs.recommended,
  ts.configs.recommended,
  {
    rules: {
      'no-undef': 'off',
      'no-restricted-syntax': ['error', NO_LITERAL_SPREAD],
      '@typescript-eslint/no-unused-vars': ['error', { ignoreRestSiblings: true }],
    },
  },
  {
    files: ['src/**/*.ts'],
    extends: [ts.configs.recommendedTypeChecked],
    languageOptions: { parserOptions: { projectService: true } },
    rules: {
      'no-sequences': ['error', { allowInParentheses: false }],
      '@typescript-eslint/no-unused-vars': ['error', { ignoreRestSiblings: true }],
    },
  },
  // No type checker reads these.
  { files: ['test/**', 'bench/**'], rules: { '@typescript-eslint/no-redeclare': 'error' } },
  {
    files: ['src/workflows/**/*.ts', 'src/contracts/**/*.ts'],
    rules: { 'slipway/no-module-state': 'error' },
  },
  Object.keys(LAYERS).map((layer) =>
    restrictImports([`src/${layer}/**/*.ts`, `src/${layer}.ts`], layerPatterns(layer)),
  ),
  restrictImports(
    ['src/workflows/engine/*.ts'],
    [...layerPatterns('workflows'), { regex: '^\\.\\./[^./]', message: 'The engine may not import a runbook.' }],
  ),
  {
    files: ['src/activities/**/*.ts'],
    ignores: ['src/activities/cluster/nodes/gate.ts'],
    rules: { 'no-restricted-syntax': ['error', NO_LITERAL_SPREAD, ONLY_IN_THE_GATE] },
  },
  { files: ['src/activities/*/**/*.ts'], rules: { 'slipway/imports-go-one-way': 'error' } },
  restrictImports(
    [...AREAS, 'cluster'].map((folder) => `src/activities/${folder}/**/*.ts`),
    [...layerPatterns('activities'), NO_DIRECT_WRITES],
  ),
);
