import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';

/** A shared control plane ends with its test worker, which has no chance to remove its files. */
export default function setup() {
  const dir = (process.env.SLIPWAY_TEST_PLANES = mkdtempSync(join(tmpdir(), 'slipway-planes-')));
  return () => rmSync(dir, { recursive: true, force: true, maxRetries: 5 });
}
