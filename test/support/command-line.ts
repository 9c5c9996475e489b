// The real command line parser, without the commands' actions.
import { commandSpecs } from '../../src/cli/fields.js';
import { readFleet } from '../../src/cli/fleet-file.js';
import { buildInput } from '../../src/cli/input.js';
import { moveLeadingFlags } from '../../src/cli/kubectl-syntax.js';
import { createProgram } from '../../src/cli/program.js';
import { WORKFLOW_NAMES } from '../../src/contracts/catalogue.js';
import { kebabCase } from '../../src/contracts/text.js';

const specs = JSON.stringify(commandSpecs());
export const newProgram = () => createProgram(JSON.parse(specs));

export const commandsIn = ({ commands }) => commands.flatMap((one) => [one, ...commandsIn(one)]);

/** Splits a line as a shell does, up to a pipe, a redirection or a comment. */
export function wordsOf(line) {
  const words = line.match(/'[^']*'|"[^"]*"|\S+/g) ?? [];
  const end = words.findIndex((word) => /^(\||>|#|&|2>)/.test(word));
  return words.slice(0, end < 0 ? undefined : end).map((word) => word.replace(/^(['"])(.*)\1$/, '$2'));
}

/** The checked input of a workflow's command. Any other command is only parsed. */
export async function inputOf(line, flags = {}) {
  const typed = Array.isArray(line) ? line : wordsOf(line);
  const program = newProgram();
  let command;
  for (const one of commandsIn(program)) one.action(() => void (command = one));
  await program.parseAsync(moveLeadingFlags(typed), { from: 'user' });
  const name = command.name() === 'schedule' ? 'maintain-cluster' : command.name();
  const workflow = WORKFLOW_NAMES.find((one) => kebabCase(one) === name);
  if (command.name() === 'apply') return readFleet(command.opts().file ?? flags.fleet);
  const { fleet, ...others } = flags;
  const isOfFleet = ['fleet', 'cluster', 'clusterSelector'].some((flag) => flag in command.opts());
  const given = {
    ...(isOfFleet ? { fleet } : { kubeconfig: '/k' }),
    ...command.opts(),
    words: command.args,
    typed,
    ...others,
  };
  return workflow && (await buildInput(workflow, given)).input;
}
