// Commands that find, follow and steer runs.
import type { SlipwayCommand } from './command.js';
import { addOutputOptions } from './shared-options.js';

const load = () => import('./runs.js');

const VERBS = {
  status: "Show a run's steps, and what it waits for",
  watch: 'Follow a run until it ends',
  cancel: 'Cancel a run, and wait for its clean-up',
  retry: "Retry a paused run's failed step, or continue a run that has not succeeded",
};
const SIGNALS = {
  pause: 'Stop a roll-out or a maintenance from starting more work',
  resume: 'Continue a paused roll-out or maintenance',
  approve: 'Let a roll-out continue after its canaries',
};

function addRunCommand(program: SlipwayCommand, name: string, description: string, more = ''): SlipwayCommand {
  return program
    .command(name)
    .description(description)
    .withExamples(`slipway ${name} maintain-nodes-prod-3f${more}`)
    .argument('<id>', 'The run id that "slipway list" shows, or a unique start of it');
}

export function addRunCommands(program: SlipwayCommand): void {
  const list = program
    .command('list')
    .description('List the newest runs')
    .withExamples('slipway list --state blocked', 'slipway list --cluster prod --since 24h')
    .option('--open', 'Only runs that have not ended')
    .option('--cluster <name>', 'Only the runs with this name in the column CLUSTER')
    .option('--state <state>', 'Only working, blocked, paused, needs-attention, completed, failed or cancelled runs')
    .option('--since <duration>', 'Only runs that are open or have ended within this time, such as 24h')
    .option('--limit <number>', 'How many runs to show. Default: 20', '20')
    .action(async (flags: { limit: string }) => (await load()).list(flags));
  addOutputOptions(list);

  for (const [verb, description] of Object.entries(VERBS) as [keyof typeof VERBS, string][]) {
    const command = addRunCommand(program, verb, description);
    addOutputOptions(command);
    if (verb === 'cancel' || verb === 'retry') command.option('--detach', 'Do not wait for the run to end');
    if (verb === 'retry')
      command.option('--only-failed', 'Retry only the clusters or nodes that failed, not those that never started');
    if (verb !== 'status') {
      command
        .option('--local-worker', 'Be the Temporal worker for a run that was started with --local-worker')
        .option('--kubeconfig <path>', 'With --local-worker: the kubeconfig that the run may open')
        .option('--context <name>', 'With --local-worker: the kubeconfig context that the run may use');
    }
    command.action(async (id: string, flags: object) => (await load())[verb](id, flags));
  }
  for (const [verb, description] of Object.entries(SIGNALS) as [keyof typeof SIGNALS, string][])
    addRunCommand(program, verb, description).action(async (id: string) => (await load()).steer(id, verb));
  addRunCommand(program, 'node-done', 'Tell a maintenance that the manual work on a node is done', ' gpu-7')
    .argument('<node>', 'Name of the node')
    .action(async (id: string, node: string) => (await load()).nodeDone(id, node));
}
