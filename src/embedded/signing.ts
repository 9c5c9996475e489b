// The embedded server has no login. So a command signs what it sends there, and its worker acts on nothing else.
import { createHmac, randomBytes, randomUUID, timingSafeEqual } from 'node:crypto';
import { link, readFile, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { ApplicationFailure, type Payload, type PayloadCodec, type SerializationContext } from '@temporalio/common';
import type { ActivityInterceptorsFactory } from '@temporalio/worker';
import { parseJson } from '../common/json.js';
import { codeOf } from '../contracts/failures.js';
import { MAINTENANCES, NODE_WORKFLOW } from '../contracts/maintenance.js';
import { isRecord } from '../contracts/text.js';

const SIGNATURE = 'slipway-signature';
const NOTHING: Payload = { metadata: { encoding: Buffer.from('binary/null') } };

/** The signals that a person sends from the UI have no input but a node's name. */
function namesNode({ data }: Payload): boolean {
  return Object.keys(parseJson(Buffer.from(data ?? []).toString()) ?? {}).join() === 'node';
}

export class Signer {
  private constructor(
    private readonly key: string,
    /** An earlier release may have started a run before this time. */
    readonly since: number,
  ) {}

  /** Makes the key at its first use. A link does that atomically, for commands that start together. */
  static async open(dir: string): Promise<Signer> {
    const [file, draft] = [join(dir, 'signing.json'), join(dir, `signing-${randomUUID()}`)];
    await writeFile(draft, JSON.stringify({ key: randomBytes(32).toString('hex'), since: Date.now() }), {
      mode: 0o600,
    });
    await link(draft, file)
      .catch((error: unknown) => codeOf(error) === 'EEXIST' || Promise.reject(error as Error))
      .finally(() => rm(draft));
    const { key, since } = JSON.parse(await readFile(file, 'utf8')) as { key: string; since: number };
    return new Signer(key, since);
  }

  /** It signs all that it encodes. With `isStrict`, it decodes to nothing what it has not signed. */
  codec({ isStrict }: { isStrict: boolean }): PayloadCodec {
    return {
      encode: (payloads, context) => {
        const metadata = { [SIGNATURE]: this.signatureOf(payloads, context) };
        return Promise.resolve(
          payloads.map((payload) => ({ ...payload, metadata: { ...payload.metadata, ...metadata } })),
        );
      },
      decode: (payloads, context) => {
        if (!isStrict || this.hasSigned(payloads, context)) return Promise.resolve(payloads);
        return Promise.resolve(
          payloads.map((payload) => (context?.type === 'workflow' && namesNode(payload) ? payload : NOTHING)),
        );
      },
    };
  }

  hasSigned(payloads: Payload[], context: SerializationContext | undefined): boolean {
    const wanted = this.signatureOf(payloads, context);
    const isRight = (given: Uint8Array | undefined) =>
      given?.length === wanted.length && timingSafeEqual(given, wanted);
    return payloads.every(({ metadata }) => isRight(metadata?.[SIGNATURE]));
  }

  /** Of the whole list and of its run, so that nobody can put signed parts together anew. */
  private signatureOf(payloads: Payload[], context: SerializationContext | undefined): Buffer {
    const parts = payloads.map(({ data }) => Buffer.from(data ?? []).toString('base64'));
    const workflowId = context && 'workflowId' in context ? context.workflowId : undefined;
    return Buffer.from(
      createHmac('sha256', this.key)
        .update(JSON.stringify([context?.type, workflowId, parts]))
        .digest('hex'),
    );
  }
}

/** A signature does not cover the name of a workflow or an activity. This refuses a signed input under another name. */
export function onlyWorkOf(
  rootId: string,
  { workflow, input }: { workflow: string; input: unknown },
): ActivityInterceptorsFactory {
  function workflowsOf(id = ''): unknown[] {
    // The retry of a node's run is a maintenance of that node.
    if (id === rootId && workflow !== NODE_WORKFLOW) return [workflow];
    if (id === rootId) return [workflow, ...MAINTENANCES];
    if (id.endsWith('/driver-upgrade')) return ['maintainNodes'];
    return /\/gpu-repair-\w+$/.test(id) ? ['repairGpu'] : [NODE_WORKFLOW, isRecord(input) && input.workflow];
  }
  return ({ info }) => ({
    inbound: {
      execute(call, next) {
        const [, step] = call.args;
        const activity = isRecord(step) ? step.activity : undefined;
        if (
          workflowsOf(info.workflowExecution?.workflowId).includes(info.workflowType) &&
          (activity ?? info.activityType) === info.activityType
        )
          return next(call);
        return Promise.reject(ApplicationFailure.nonRetryable('This command serves only the run that it has started'));
      },
    },
  });
}
