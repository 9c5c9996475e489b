// A command for each workflow, and one that schedules maintainCluster.
import { Option } from 'commander';
import type { WorkflowName } from '../contracts/catalogue.js';
import { kebabCase } from '../contracts/text.js';
import type { SlipwayCommand } from './command.js';
import type { CommandSpec, Field } from './fields.js';
import { nestedFields, optionsOf } from './flags.js';
import { FLEET, FLEET_WIDE, isCommonFlag, TOPICS } from './help-topics.js';
import type { InputFlags } from './input.js';
import { LAYOUTS } from './output.js';
import { argumentOf } from './positionals.js';
import { addScheduleCommands } from './schedule-commands.js';
import { addOutputOptions, collect, fleetOption, sealOption } from './shared-options.js';
import type { StartFlags } from './start.js';

const clusterOption = () =>
  new Option('--cluster <name>', 'A cluster of the fleet that --fleet or SLIPWAY_FLEET names');
const selectorOption = () => new Option('--cluster-selector <selector>', "Label selector of the fleet's clusters");

function addClusterOptions(command: SlipwayCommand): void {
  command
    .optionsGroup('Cluster:')
    .option('--kubeconfig <path>', 'Kubeconfig file. Default: KUBECONFIG, else ~/.kube/config')
    .option('--context <name>', 'The kubeconfig context to use')
    .addOption(clusterOption());
  command
    .addAdvanced(fleetOption())
    .addAdvanced(new Option('--cluster-name <name>', "The cluster's name in run ids and lists"))
    .addAdvanced(new Option('--server <address>', 'API server address to use instead of the one in the kubeconfig'))
    .addAdvanced(new Option('--secret <namespace/name[:key]>', "A kubeconfig Secret in the Temporal worker's cluster"))
    .addAdvanced(new Option('--sealed <file>', 'A kubeconfig that "slipway seal" has encrypted'))
    .addAdvanced(new Option('--in-cluster', "Use the Temporal worker's own cluster"));
}

function addFieldOptions(
  command: SlipwayCommand,
  fields: Field[],
  isCommon: (field: Field, option: Option) => boolean,
): void {
  for (const field of fields) {
    for (const option of optionsOf(field)) {
      if (isCommon(field, option)) command.addOption(option);
      else command.addAdvanced(option);
    }
  }
  if (!fields.some(({ canBeNull }) => canBeNull)) return;
  command.addAdvanced(
    new Option('--reset <list>', 'Flags of the device plugin to reset to their defaults').argParser(collect),
  );
}

function addInputOptions(command: SlipwayCommand, { workflow, fields }: CommandSpec): void {
  command.optionsGroup('Input:');
  addFieldOptions(command, fields, (field, option) => isCommonFlag(workflow, field, option));
  command.option('-f, --file <path>', 'Input as YAML or JSON (- for standard input). Flags override it');
}

function addRunOptions(command: SlipwayCommand, workflow: WorkflowName): void {
  addOutputOptions(command.optionsGroup('Run:'), ['fleetReport', 'rollOut'].includes(workflow) ? LAYOUTS : []);
  command
    .option('--id <id>', 'Run id. Default: the same id for the same work, so a rerun joins')
    .option('--detach', 'Start the run, print its id, and exit')
    .addAdvanced(new Option('--local-worker', 'Be the Temporal worker for this run'))
    .addAdvanced(sealOption())
    .addAdvanced(
      new Option(
        '--wait-for-worker <duration>',
        'Start nothing if no Temporal worker appears in this time. Default: 30s',
      ).default('30s'),
    );
}

/** A roll-out takes the flags of the workflow that --workflow names. */
function addFleetOptions(command: SlipwayCommand, own: Field[], specs: CommandSpec[]): void {
  command
    .optionsGroup('Fleet:')
    .option('--clusters <path>', 'A folder of kubeconfigs, a kubeconfig with several contexts, or a file with a list')
    .addOption(fleetOption())
    .addOption(selectorOption())
    .addAdvanced(clusterOption())
    .option('--input-file <path>', "The workflow's own input, as YAML or JSON");
  command.notes = [
    "The workflow's own flags work too. If the roll-out has a flag of the same name, add the prefix --input-, as in --input-max-parallel.",
  ];
  command.extend = (args) => {
    const named = args
      .flatMap((word) => word.split(/(?<=^--workflow)=/))
      .find((_, index, words) => words[index - 1] === '--workflow');
    const chosen = specs.find(
      ({ workflow }) => workflow !== 'rollOut' && kebabCase(workflow) === kebabCase(named ?? ''),
    );
    if (chosen)
      addFieldOptions(command.optionsGroup(`Input of ${named}:`), nestedFields(own, chosen.fields), () => false);
  };
}

function addWorkflowCommand(program: SlipwayCommand, spec: CommandSpec, specs: CommandSpec[]): void {
  const { workflow, description, examples, fields } = spec;
  const name = kebabCase(workflow);
  const command = program.command(name).helpGroup(TOPICS[workflow]).description(description);
  command.examples = examples.map((flags) => `slipway ${name} ${flags}`.trimEnd());
  const argument = argumentOf(workflow, fields);
  if (argument) command.argument(...argument);
  addInputOptions(command, spec);
  if (workflow === 'label')
    command.addOption(new Option('--overwrite', 'Has no effect: label always overwrites').hideHelp());
  if (workflow === 'rollOut') addFleetOptions(command, fields, specs);
  else addClusterOptions(command);
  if (FLEET_WIDE.includes(workflow)) command.addOption(selectorOption());
  addRunOptions(command, workflow);
  if (workflow === 'fleetReport') command.alias('report');
  command.action(async () => {
    const flags = { ...command.opts<StartFlags>(), words: command.args, typed: process.argv };
    const layout = LAYOUTS.find((one) => one === command.getOptionValue('output'));
    await (await import('./start.js')).start(workflow, layout ? { ...flags, output: undefined, layout } : flags);
  });
}

function addScheduleCommand(program: SlipwayCommand, spec: CommandSpec): void {
  const command = program
    .command('schedule')
    .helpGroup(FLEET)
    .description('Run maintain-cluster on a schedule, or manage the schedules')
    .usage('[flags] | COMMAND')
    .withExamples(
      'slipway schedule apply -f fleet.yaml',
      'slipway schedule --every 10m --gpu-repair --gpu-repair-gpus-per-node 8',
      'slipway schedule --id nightly --cron "0 3 * * *" --dead-nodes --certs',
    )
    .optionsGroup('Schedule:')
    .option('--every <duration>', 'Time between two runs. Default: 5m')
    .option('--cron <expression>', 'A cron expression in UTC, instead of --every')
    .option('--id <id>', 'Schedule id. Default: one id per cluster')
    .addAdvanced(sealOption())
    .action(async (flags: InputFlags) => (await import('./schedule.js')).schedule(flags));
  command.notes = ['A second command with the same id replaces all tasks. --dry-run schedules dry runs.'];
  addScheduleCommands(command);
  addOutputOptions(command);
  addInputOptions(command, spec);
  addClusterOptions(command);
  program
    .command('rebind')
    .helpGroup(FLEET)
    .description('Bind a schedule to a cluster that was rebuilt')
    .withExamples('slipway rebind nightly')
    .argument('<id>', 'The schedule id')
    .action(async (id: string) => (await import('./schedule.js')).rebind(id));
}

export function addWorkflowCommands(program: SlipwayCommand, specs: CommandSpec[]): void {
  const order = Object.keys(TOPICS) as WorkflowName[];
  for (const spec of specs.toSorted((a, b) => order.indexOf(a.workflow) - order.indexOf(b.workflow))) {
    addWorkflowCommand(program, spec, specs);
    if (spec.workflow === 'maintainCluster') addScheduleCommand(program, spec);
  }
}
