import { z } from 'zod';
import { duration } from './duration.js';
import { dnsLabel, objectName, PRINTABLE } from './names.js';

const path = z
  .string()
  .min(1, 'must not be empty')
  .max(4096, { error: 'must be a path, not the content of a file', abort: true })
  .regex(/^[^\n\r\0{]+$/, 'must be a path, not the content of a file');

const secret = z.strictObject({
  namespace: dnsLabel.describe("Namespace of the Secret, in the Temporal worker's own cluster"),
  name: objectName.describe('Name of the Secret'),
  key: z
    .string()
    .regex(/^[-._a-zA-Z0-9]+$/, 'must be a Secret key')
    .optional()
    .describe('Key in the Secret. Default: value'),
});

const sealed = z
  .string()
  .max(512 * 1024)
  .regex(/^\s*(-----BEGIN AGE ENCRYPTED FILE-----|YWdlLWVuY3J5cHRpb24)/, 'must be the output of "slipway seal"');

const server = z
  .string()
  .regex(
    /^(https:\/\/)?([\w.-]+|\[[\da-fA-F:.]+\])(:\d{1,5})?(\/[\w./~%:-]*)?$/,
    'must be an https URL or a host, such as https://10.0.0.5:6443',
  );

function exactlyOne(...fields: string[]) {
  return z.refine<Record<string, unknown>>(
    (given) => fields.filter((field) => given[field] !== undefined).length === 1,
    `must have exactly one of ${fields.join(', ')}`,
  );
}

export const cluster = z
  .strictObject(
    {
      kubeconfig: path
        .optional()
        .describe('Path of a kubeconfig on the Temporal worker, or several paths joined by ":"'),
      secret: secret.optional().describe("A kubeconfig Secret in the Temporal worker's own cluster"),
      sealed: sealed.optional().describe("A kubeconfig that is encrypted with the Temporal workers' public key"),
      inCluster: z.literal(true).optional().describe("Use the Temporal worker's own cluster"),
      name: z
        .string()
        .regex(new RegExp(`^${PRINTABLE}{1,100}$`, 'u'), 'must be one line of 1 to 100 characters')
        .optional()
        .describe("The cluster's name in run ids and lists"),
      context: z.string().min(1, 'must not be empty').max(253).optional().describe('The kubeconfig context to use'),
      server: server.optional().describe('API server address to use instead of the one in the kubeconfig'),
    },
    { error: ({ input }) => (typeof input === 'string' ? 'must be a map. Write { kubeconfig: PATH }' : undefined) },
  )
  .check(exactlyOne('kubeconfig', 'secret', 'sealed', 'inCluster'))
  .refine(
    (given) => !given.inCluster || (!given.context && !given.server),
    'inCluster cannot be combined with context or server',
  );

export type Cluster = z.infer<typeof cluster>;

export const secretReference = z
  .strictObject({
    env: z
      .string()
      .regex(/^SLIPWAY_SECRET_\w+$/, 'must start with SLIPWAY_SECRET_')
      .optional()
      .describe('Environment variable of the Temporal worker that holds the value'),
    file: path.optional().describe('File on the Temporal worker that holds the value'),
    secret: secret.optional().describe('Secret that holds the value'),
    sealed: sealed.optional().describe('The value, as "slipway seal" prints it'),
  })
  .check(exactlyOne('env', 'file', 'secret', 'sealed'));

export type SecretReference = z.infer<typeof secretReference>;

/** What every activity takes. */
export const target = {
  cluster: cluster.describe('The cluster to work on'),
  dryRun: z.boolean().optional().describe('Report what would change, and change nothing'),
};

/** What every workflow takes. */
export const runOptions = {
  ...target,
  pauseOnFailure: duration.optional().describe('After a step fails, wait this long for the signal retry'),
  strict: z
    .boolean()
    .optional()
    .describe('Fail the run if its result needs attention, or if something could not be checked'),
};

export function timeout(standard: string, what = 'How long the step may take') {
  return duration.default(standard).describe(what);
}

/** A section of an input that is given, left out, or turned off. */
export function orFalse<Section extends z.ZodType>(section: Section) {
  return z.union([section, z.literal(false)]).optional();
}
