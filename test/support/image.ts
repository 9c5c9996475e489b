import { join } from 'node:path';
import { cacheDir } from '../../src/programs/dirs.js';

export const IMAGE = { repository: 'slipway.test/slipway', tag: 'test' };
/** build-image.ts writes it, since the real nodes' network reaches no registry. */
export const IMAGE_ARCHIVE = join(cacheDir(), 'worker-image.tar');
