import { fetchProgram } from '../../src/programs/find.js';

/** A program that only the tests need, from conda-forge. */
export function fromConda(name, conda) {
  return fetchProgram(name, { conda, release: () => undefined, home: 'https://conda-forge.org' });
}
