import { mkdtempSync } from 'node:fs';
import { rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { until } from './processes.js';

/** A shared control plane ends with its test worker, which has no chance to remove its files. */
export default function setup() {
  const dir = (process.env.SLIPWAY_TEST_PLANES = mkdtempSync(join(tmpdir(), 'slipway-planes-')));
  // A control plane that is still stopping may write a file while its folder is removed.
  const remove = () =>
    rm(dir, { recursive: true, force: true }).then(
      () => true,
      () => false,
    );
  return () => until(remove, 'the control planes to stop');
}
