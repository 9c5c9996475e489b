import { writeFile } from 'node:fs/promises';
import { z } from 'zod';
import { toYaml } from '../common/yaml.js';
import { jsonSchemaOf, unknownWorkflow, WORKFLOW_NAMES, type WorkflowName } from '../contracts/catalogue.js';
import { HOST_TASK_IMAGE } from '../contracts/disruption.js';
import { HAPROXY_IMAGE } from '../contracts/endpoint.js';
import { codeOf, Failure } from '../contracts/failures.js';
import { fleetJsonSchema } from '../contracts/fleet-file.js';
import { mirror, onMirror, resolveImages } from '../contracts/gpu-images.js';
import { VENDOR_IMAGES } from '../contracts/gpu.js';
import { PAUSE_IMAGE } from '../contracts/karpenter.js';
import { dnsLabel, objectName } from '../contracts/names.js';
import { kebabCase } from '../contracts/text.js';
import { type Problem, validate } from '../contracts/validate.js';
import { loadKubeconfigFiles, toKubeconfig } from '../credentials/kubeconfig-files.js';
import { ANY_PATH } from '../credentials/policy.js';
import { generateKey, seal } from '../credentials/sealing.js';
import { badInput } from './exit.js';
import { readArgumentFile } from './files.js';
import { sealKeys } from './input.js';
import { type OutputFlags, print, printData, say } from './output.js';
import { rbacObjects } from './rbac.js';

function toWorkflow(given: string): WorkflowName {
  const name = WORKFLOW_NAMES.find((known) => kebabCase(known) === kebabCase(given));
  if (name) return name;
  throw badInput(unknownWorkflow(given).message);
}

export function schema(
  name: string | undefined,
  { result, output = 'json' }: { result?: boolean } & OutputFlags,
): void {
  if (name === 'fleet') return printData(output, fleetJsonSchema());
  const schemaOf = (workflow: WorkflowName) => jsonSchemaOf(workflow, result ? 'result' : 'input');
  printData(
    output,
    name ? schemaOf(toWorkflow(name)) : Object.fromEntries(WORKFLOW_NAMES.map((one) => [one, schemaOf(one)])),
  );
}

const rbacFlags = z.object({
  name: objectName,
  namespace: z.array(dnsLabel).default(['kube-system']),
  user: z.string().min(1).optional(),
  serviceAccount: z
    .string()
    .regex(/^[a-z0-9-]+\/[a-z0-9.-]+$/, 'must be NAMESPACE/NAME')
    .optional(),
});

/** A tool's flags are named like their fields. */
const byFlag = ({ path: [field], message }: Problem) => `--${kebabCase(String(field))}: ${message}`;

export function rbac(names: string[], flags: OutputFlags): void {
  const { name, namespace: namespaces, user, serviceAccount } = validate(rbacFlags, flags, byFlag);
  const [namespace, account] = serviceAccount?.split('/') ?? [];
  const subjects = [
    ...(user ? [{ kind: 'User', name: user }] : []),
    ...(account ? [{ kind: 'ServiceAccount', name: account, namespace }] : []),
  ];
  const objects = rbacObjects(names.map(toWorkflow), { name, namespaces, subjects });
  if (flags.output === 'json') return printData('json', { apiVersion: 'v1', kind: 'List', items: objects });
  print(objects.map((object) => toYaml(object).trimEnd()).join('\n---\n'));
}

export function images(flags: object): void {
  const { mirror: registry } = validate(z.object({ mirror: mirror.optional() }), flags, byFlag);
  // The driver's is only the stem of a name: each kernel has an image of its own.
  const { driver, ...stack } = resolveImages({}, process.env);
  const ofVendors = Object.values(VENDOR_IMAGES).flatMap(({ repository, version, test }) => [
    `${repository}:${version}`,
    test,
  ]);
  for (const image of new Set(
    [...Object.values(stack), ...ofVendors, HOST_TASK_IMAGE, HAPROXY_IMAGE, PAUSE_IMAGE].sort(),
  )) {
    print(registry ? `${image} ${onMirror(image, registry)}` : image);
  }
}

export async function keygen({ out }: { out?: string }): Promise<void> {
  const { privateKey, publicKey } = await generateKey();
  const keyFile = `# public key: ${publicKey}\n${privateKey}`;
  if (out === undefined) {
    say(`Public key: ${publicKey}`);
    return print(keyFile);
  }
  await writeFile(out, `${keyFile}\n`, { flag: 'wx', mode: 0o600 }).catch((error: unknown) => {
    const code = codeOf(error);
    throw badInput(
      code === 'EEXIST' ? `${out} exists, and a key is never overwritten` : `${out} cannot be written (${code})`,
    );
  });
  say(
    `Give ${out} to the Temporal workers as SLIPWAY_SEAL_KEY_FILE. Give this public key to pipelines as SLIPWAY_SEAL_TO:`,
  );
  print(publicKey);
}

export async function sealFile(
  file: string | undefined,
  { kubeconfig, context, to = sealKeys(undefined) }: { kubeconfig?: string; context?: string; to?: string[] },
): Promise<void> {
  if (!to)
    throw badInput(
      `Give the Temporal workers' public key with --to or SLIPWAY_SEAL_TO. "slipway keygen" creates a key`,
    );
  if (kubeconfig !== undefined && file !== undefined) throw badInput('Give a file or --kubeconfig, not both');
  const plain =
    kubeconfig === undefined
      ? await readArgumentFile(file ?? '-')
      : await loadKubeconfigFiles(kubeconfig, context, ANY_PATH).then(toKubeconfig, (error: unknown) => {
          throw error instanceof Failure ? badInput(error.message) : error;
        });
  if (plain.length === 0) throw badInput('There is nothing to seal: the input is empty');
  print(await seal(plain, to));
}
