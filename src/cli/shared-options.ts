import { type Command, Option } from 'commander';
import { FORMATS, type Layout } from './output.js';

export const collect = (value: string, earlier: string[] = []) => [...earlier, ...value.split(',')];

export function addOutputOptions(command: Command, layouts: readonly Layout[] = []): void {
  const help = `Print the result, or the failure, as JSON or YAML${layouts.length > 0 ? '. A fault report may also be csv or markdown' : ''}`;
  command
    .addOption(new Option('-o, --output <json|yaml>', help).choices([...FORMATS, ...layouts]))
    .addOption(new Option('--json', 'The same as -o json').implies({ output: 'json' }));
}

export const sealOption = () =>
  new Option(
    '--seal-to <keys>',
    'Encrypt --kubeconfig with these public keys of the Temporal workers. Default: SLIPWAY_SEAL_TO',
  ).argParser(collect);

export const fleetOption = () => new Option('--fleet <file>', 'The fleet file. Default: SLIPWAY_FLEET');
