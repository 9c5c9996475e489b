// Commands that run the service, or help to set it up.
import { Argument, Option } from 'commander';
import type { SlipwayCommand } from './command.js';
import { DEMO_FAULTS } from './demo-faults.js';
import { type OutputFlags, print, printData } from './output.js';
import { preloadLibraries } from './preload.js';
import { addOutputOptions, collect } from './shared-options.js';
import { VERSION } from './version.js';

const load = () => import('./tools.js');

function addServiceCommands(program: SlipwayCommand): void {
  const faults = Object.keys(DEMO_FAULTS);
  program
    .command('demo')
    .description('Try Slipway on a local cluster with simulated GPU nodes')
    .withExamples('slipway demo --keep', 'slipway demo --scenario maintenance', 'slipway demo --fault missing-handler')
    .option('--keep', 'Keep the clusters and Temporal running until Ctrl-C, to practise on')
    .addOption(
      new Option(
        '--scenario <name>',
        'What to show: bring-up, maintenance, repair, acceptance or fleet. Default: bring-up',
      ).choices(['bring-up', 'maintenance', 'repair', 'acceptance', 'fleet']),
    )
    .addOption(
      new Option('--fault <name>', `Break the node, and show the diagnosis: ${faults.join(', ')}`).choices(faults),
    )
    .action(async (flags: object) => (await import('./demo.js')).demo(flags));
  const worker = program
    .command('worker')
    .description('Run a Temporal worker for the server at TEMPORAL_ADDRESS')
    .withExamples('TEMPORAL_ADDRESS=localhost:7233 SLIPWAY_ALLOWED_DIRS=/etc/slipway slipway worker')
    .action(async () => {
      await preloadLibraries();
      await (await import('./worker.js')).runWorker();
    });
  worker.notes = [
    'Settings come from the environment. docs/worker.md lists them all. The main ones:',
    '  SLIPWAY_ALLOWED_DIRS   Directories whose kubeconfigs runs may open',
    '  SLIPWAY_SEAL_KEY_FILE  Private key from "slipway keygen", for kubeconfigs on other machines',
    '  SLIPWAY_NOTIFY_URL     Webhook for runs that fail or need a person',
  ];
  program
    .command('setup')
    .description("Register Slipway's search attributes on a shared Temporal")
    .withExamples('TEMPORAL_ADDRESS=localhost:7233 slipway setup')
    .action(async () => (await import('./runs.js')).setup());
}

function addSealingCommands(program: SlipwayCommand): void {
  program
    .command('keygen')
    .description('Create a key pair for sealing')
    .withExamples('slipway keygen --out workers.key')
    .option('-o, --out <file>', 'Write the private key to this file, and print the public key. Default: print both')
    .action(async (flags: object) => (await load()).keygen(flags));
  program
    .command('seal')
    .description('Encrypt a kubeconfig or a secret for the Temporal workers')
    .withExamples('slipway seal --kubeconfig gpu-1.yaml > gpu-1.sealed')
    .argument('[file]', 'A file to seal as it is. Default: standard input')
    .option('--kubeconfig <path>', 'Seal one context of this kubeconfig, with the files that it names')
    .option('--context <name>', 'The context to seal. Default: the current one')
    .option('--to <keys>', "The Temporal workers' public keys. Default: SLIPWAY_SEAL_TO", collect)
    .action(async (file: string | undefined, flags: object) => (await load()).sealFile(file, flags));
}

export function addToolCommands(program: SlipwayCommand): void {
  addServiceCommands(program);
  addSealingCommands(program);
  const rbac = program
    .command('rbac')
    .description('Print the minimum permissions that workflows need')
    .withExamples('slipway rbac bring-up drain --service-account ci/slipway | kubectl apply -f -')
    .argument('<workflow...>', 'Names of the workflows')
    .option('--name <name>', 'Name of the roles. Default: slipway', 'slipway')
    .option('-n, --namespace <list>', "The namespaces that the workflows' inputs name. Default: kube-system", collect)
    .option('--user <name>', 'Also bind the roles to this user')
    .option('--service-account <namespace/name>', 'Also bind the roles to this service account')
    .action(async (names: string[], flags: OutputFlags) => (await load()).rbac(names, flags));
  const schema = program
    .command('schema')
    .description("Print the JSON Schema of a workflow's input")
    .withExamples('slipway schema bring-up', 'slipway schema fleet')
    .argument('[workflow]', 'Name of the workflow, or "fleet" for the fleet file. Default: all workflows')
    .option('--result', "Print the result's schema instead")
    .action(async (name: string | undefined, flags: object) => (await load()).schema(name, flags));
  for (const command of [rbac, schema]) addOutputOptions(command);
  program
    .command('images')
    .description('List the images that the workflows use by default')
    .withExamples('slipway images --mirror registry.example.com/gpu')
    .option('--mirror <registry>', 'Also print the name of each image on this mirror, for a copy tool')
    .action(async (flags: object) => (await load()).images(flags));
  program
    .command('completion')
    .description('Print a script for tab completion')
    .withExamples(
      'source <(slipway completion bash)',
      'source <(slipway completion zsh)',
      'slipway completion fish | source',
    )
    .addArgument(new Argument('<shell>', 'bash, zsh or fish').choices(['bash', 'zsh', 'fish']))
    .action(async (shell: string) => (await import('@bomb.sh/tab')).default.setup('slipway', 'slipway', shell));
  const version = program
    .command('version')
    .description("Print Slipway's version")
    .action(({ output }: OutputFlags) => (output ? printData(output, { version: VERSION }) : print(VERSION)));
  addOutputOptions(version);
}
