import js from '@eslint/js';
import { defineConfig } from 'eslint/config';
import ts from 'typescript-eslint';

/** What each layer may import, besides itself and `contracts`. */
const LAYERS = {
  contracts: [],
  credentials: [],
  kube: ['credentials'],
  programs: [],
  activities: ['kube', 'credentials', 'programs'],
  workflows: [],
  worker: ['activities', 'credentials', 'connection'],
  connection: [],
  client: ['credentials', 'connection'],
  local: ['kube', 'credentials', 'programs'],
  cli: ['client', 'worker', 'local', 'credentials', 'connection', 'programs'],
};

const layerRules = Object.entries(LAYERS).map(([layer, allowed]) => ({
  files: [`src/${layer}/**/*.ts`, `src/${layer}.ts`],
  rules: {
    '@typescript-eslint/no-restricted-imports': [
      'error',
      {
        patterns: [
          ...Object.keys(LAYERS)
            .filter((other) => ![layer, 'contracts', ...allowed].includes(other))
            .map((other) => ({
              regex: `^\\.\\.?/(\\.\\./)*${other}(/|\\.js$)`,
              allowTypeImports: layer === 'workflows' && other === 'activities',
              message: `${layer} may not import ${other}.`,
            })),
          { regex: '^@kubernetes/', allowTypeImports: layer === 'kube', message: 'Use the types of kube/objects.' },
          ...(['contracts', 'workflows'].includes(layer) ? [{ regex: '^node:', message: 'No I/O here.' }] : []),
        ],
      },
    ],
  },
}));

export default defineConfig(
  { ignores: ['dist', 'test-results'] },
  js.configs.recommended,
  ts.configs.recommended,
  { rules: { 'no-undef': 'off', '@typescript-eslint/no-unused-vars': ['error', { ignoreRestSiblings: true }] } },
  {
    files: ['src/**/*.ts'],
    extends: [ts.configs.recommendedTypeChecked],
    languageOptions: { parserOptions: { projectService: true } },
    rules: { '@typescript-eslint/no-unused-vars': ['error', { ignoreRestSiblings: true }] },
  },
  // No type checker reads these.
  { files: ['test/**', 'bench/**'], rules: { '@typescript-eslint/no-redeclare': 'error' } },
  layerRules,
);
