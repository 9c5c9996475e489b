// Commands that manage the schedules.
import { kebabCase } from '../contracts/text.js';
import type { SlipwayCommand } from './command.js';
import { badInput } from './exit.js';
import { addOutputOptions, fleetOption, sealOption } from './shared-options.js';

const load = () => import('./schedules.js');

const VERBS = {
  show: "Show a schedule's input and its last runs",
  pause: 'Start no more runs. Those that are open continue',
  resume: 'End a pause',
  trigger: 'Start a run now, and follow it',
  delete: 'Delete a schedule. Runs that are open continue',
};

/** A flag before the command's name counts too. One that the command would ignore, such as --dry-run, is refused. */
function flagsOf(command: SlipwayCommand) {
  const leading = command.parent?.opts() ?? {};
  const own = command.options.map((option) => option.attributeName());
  const stray = Object.keys(leading).find((name) => !own.includes(name) && name !== 'fleet');
  if (stray) throw badInput(`schedule ${command.name()} has no flag --${kebabCase(stray)}`);
  return { ...leading, ...command.opts() };
}

export function addScheduleCommands(parent: SlipwayCommand): void {
  parent.commandsGroup('Commands:');
  const apply = parent
    .command('apply')
    .description("Make a fleet's schedules match its file")
    .withExamples('slipway schedule apply -f fleet.yaml --dry-run', 'slipway schedule apply -f fleet.yaml')
    .option('-f, --file <path>', 'The fleet file. Default: SLIPWAY_FLEET')
    .addAdvanced(fleetOption())
    .option('--dry-run', 'Report what would change, and change nothing')
    .addAdvanced(sealOption());
  apply.action(async () => (await load()).apply(flagsOf(apply)));
  const list = parent
    .command('list')
    .description("Show how each schedule's last run ended, and what needs attention")
    .option('--cluster <name>', 'Only the schedules of this cluster')
    .option('--fleet <file>', 'Only the schedules of the fleet in this file');
  list.action(async () => (await load()).list(flagsOf(list)));
  for (const command of [apply, list]) addOutputOptions(command);

  for (const [verb, description] of Object.entries(VERBS) as [keyof typeof VERBS, string][]) {
    const command = parent
      .command(verb)
      .description(description)
      .withExamples(`slipway schedule ${verb} prod.gpu-1.repair`)
      .argument('<id>', 'The id that "slipway schedule list" shows');
    if (verb === 'pause') command.option('--reason <text>', 'Why, for the list');
    if (verb === 'trigger') command.option('--detach', "Print the run's id, and exit");
    if (verb === 'show' || verb === 'trigger') addOutputOptions(command);
    command.action(async (id: string) => (await load()).ACTIONS[verb](id, flagsOf(command)));
  }
}
