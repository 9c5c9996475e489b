// The tests run in a private network, where nothing can be fetched.
import { findProgram } from '../../src/programs/find.js';
import { PINS } from '../../src/programs/pins.js';

for (const name of Object.keys(PINS).filter((one) => !['etcdctl', 'kubelet'].includes(one))) await findProgram(name);
