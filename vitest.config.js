import { defineConfig } from 'vitest/config';

const project = (name, include, exclude, testTimeout) => ({
  test: {
    ...{ name, include: [include], exclude, testTimeout, hookTimeout: 600_000 },
    setupFiles: ['test/support/setup.ts'],
    expect: { poll: { timeout: 30_000 } },
  },
});

export default defineConfig({
  test: {
    // Most files run a control plane of their own, and spend their time waiting for it.
    maxWorkers: 3,
    projects: [
      project('default', 'test/**/*.test.ts', ['test/system/**'], 120_000),
      project('system', 'test/system/*.test.ts', [], 400_000),
      project('nodes', 'test/system/nodes/*.test.ts', [], 300_000),
    ],
  },
});
