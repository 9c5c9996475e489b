import { execFileSync } from 'node:child_process';
import { parseAllDocuments } from 'yaml';
import { findProgram } from '../../src/programs/find.js';
import { ROOT } from './processes.js';

export const CHART = `${ROOT}deploy/chart`;
const REQUIRED = { image: { repository: 'registry.example.com/slipway' }, temporal: { address: 'temporal:7233' } };

/** The chart's objects. */
export async function render(values = {}, namespace = 'slipway') {
  const args = ['template', 'slipway', CHART, '--namespace', namespace, '--values', '-'];
  const options = { input: JSON.stringify({ ...REQUIRED, ...values }), encoding: 'utf8', stdio: 'pipe' };
  return parseAllDocuments(execFileSync(await findProgram('helm'), args, options)).flatMap((one) => one.toJS() ?? []);
}

export const podOf = (objects) => objects.find(({ kind }) => kind === 'Deployment').spec.template.spec;
