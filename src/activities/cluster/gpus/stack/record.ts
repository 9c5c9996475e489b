import { z } from 'zod';
import { digest } from '../../../../common/digest.js';
import { condition, type Condition } from '../../../../contracts/conditions.js';
import { Failure, hasStatus } from '../../../../contracts/failures.js';
import { canonical, clip, few } from '../../../../contracts/text.js';
import { type ConfigMap, ConfigMaps, Events, fullName } from '../../../../kube/objects.js';
import type { KubeReader } from '../../../../kube/reader.js';
import type { KubeWriter } from '../../../../kube/writer.js';
import type { Attempt } from '../../../ops/activity.js';
import { toEvent } from '../../../ops/change-events.js';
import { converge } from '../../../ops/converge.js';
import { ConfigMapRecord, jsonText, unreadableRecord } from '../../../ops/records.js';
import { readClaims } from './claims.js';
import { metadataOf, STACK_LABEL, type StackAddress } from './components.js';
import { stackSpec, type StackSpec } from './spec-schema.js';

const stackRecord = new ConfigMapRecord({
  spec: jsonText(stackSpec),
  conditions: jsonText(z.array(condition)).optional(),
  removing: z.string().optional(),
});

export const CONFLICT = 'ConflictingNodeSelector';

export interface StackRecord {
  object: ConfigMap;
  spec: StackSpec;
  conditions: Condition[];
  isRemoving: boolean;
}

/** How a config stands. With `Errored`, `reason` names the component. */
export interface StackStatus {
  state: 'Ready' | 'Progressing' | 'Errored';
  reason?: string;
  message: string;
}

export function parseRecord(object: ConfigMap): StackRecord {
  const { spec, conditions = [], removing } = stackRecord.read(object);
  if (spec.name !== object.metadata.labels?.[STACK_LABEL])
    throw unreadableRecord(`The ConfigMap ${fullName(object.metadata)}`);
  return { object, spec, conditions, isRemoving: removing === 'true' };
}

/** Whether the record still asks for this spec. */
export function asksFor(record: StackRecord | undefined, spec: StackSpec): record is StackRecord {
  return record !== undefined && !record.isRemoving && canonical(record.spec) === canonical(spec);
}

export async function findRecord(kube: KubeReader, stack: StackAddress): Promise<StackRecord | undefined> {
  const object = await kube.find(ConfigMaps, metadataOf(stack, 'record'));
  return object && parseRecord(object);
}

export function toConditions(
  { state, reason, message: long }: StackStatus,
  earlier: readonly Condition[],
): Condition[] {
  const message = clip(long, 1000);
  const wanted = [
    {
      type: 'Ready',
      status: state === 'Ready' ? 'True' : 'False',
      reason: state === 'Ready' ? 'Reconciled' : (reason ?? state),
      message,
    },
    {
      type: 'Errored',
      status: state === 'Errored' ? 'True' : 'False',
      reason: reason ?? state,
      message: state === 'Errored' ? message : '',
    },
  ] as const;
  return wanted.map((next) => {
    const same = earlier.find(({ type, status }) => type === next.type && status === next.status);
    return {
      ...next,
      lastTransitionTime: same?.lastTransitionTime ?? new Date().toISOString().replace(/\.\d+/, ''),
    };
  });
}

/** A changed spec is not Ready until it has been seen to be. */
export async function saveSpec(attempt: Attempt, spec: StackSpec, live: StackRecord | undefined): Promise<StackRecord> {
  const earlier = live?.conditions ?? [];
  const isSame = canonical(spec) === canonical(live?.spec);
  const conditions = isSame
    ? earlier
    : toConditions({ state: 'Progressing', message: "The stack's objects are being written" }, earlier);
  const data = stackRecord.toData({ spec, conditions });
  return parseRecord(await converge(attempt, ConfigMaps, { metadata: metadataOf(spec, 'record'), data }, live?.object));
}

async function announce(
  client: KubeWriter,
  { metadata }: ConfigMap,
  { state, reason, message }: StackStatus,
): Promise<void> {
  const { name, namespace, uid, resourceVersion } = metadata;
  const event = toEvent(
    // The record's version is in the name, so a retry cannot announce the same change twice.
    `${name}.${digest([uid, resourceVersion, state, reason])}`,
    { apiVersion: 'v1', kind: 'ConfigMap', name, namespace, uid },
    {
      type: state === 'Errored' ? 'Warning' : 'Normal',
      reason: reason ?? (state === 'Ready' ? 'Reconciled' : state),
      message: clip(message, 1000),
    },
    Date.now(),
  );
  try {
    await client.create(Events, event);
  } catch (error) {
    if (!hasStatus(error, 409)) throw error;
  }
}

/** Writes the conditions if they have changed, with an Event if more than their words have. */
export async function saveStatus(attempt: Attempt, record: StackRecord, status: StackStatus): Promise<StackRecord> {
  const conditions = toConditions(status, record.conditions);
  attempt.progress.conditions = conditions;
  if (canonical(conditions) === canonical(record.conditions)) return record;

  const { writer } = attempt;
  const gist = (list: Condition[]) => canonical(list.map((one) => [one.status, one.reason]));
  if (gist(conditions) !== gist(record.conditions))
    await writer.bookkeep('event', (client) => announce(client, record.object, status));
  const patch = { data: { conditions: canonical(conditions) } };
  const saved = await writer.bookkeep('record', (client) => client.patch(ConfigMaps, record.object.metadata, patch));
  return saved ? parseRecord(saved) : { ...record, conditions };
}

export function present({ spec: { name, namespace }, conditions, isRemoving }: StackRecord) {
  const condition = conditions.find(({ type }) => type === 'Ready');
  const ready = condition?.status === 'True' && !isRemoving;
  const summary = isRemoving
    ? `${name} is being removed`
    : ready
      ? condition.message
      : `${name} is not Ready: ${condition?.message}`;
  return { summary, name, namespace, ready, conditions };
}

export async function findRecordNamed(kube: KubeReader, name: string): Promise<StackRecord | undefined> {
  const claim = (await readClaims(kube)).find((other) => other.name === name);
  return claim && findRecord(kube, claim);
}

export async function requireRecord(kube: KubeReader, name: string): Promise<StackRecord> {
  const record = await findRecordNamed(kube, name);
  if (record) return record;
  const others = (await readClaims(kube)).flatMap((other) => (other.name === name ? [] : other.name));
  const hint = others.length > 0 ? `The cluster has ${few(others)}` : 'deployGpuStack creates one';
  throw new Failure('NotFound', 'StackNotFound', `The GPU stack ${name} has no record. ${hint}`);
}

export async function readStacks(kube: KubeReader) {
  const records = await Promise.all((await readClaims(kube)).map((claim) => findRecord(kube, claim)));
  return records.flatMap((record) => {
    if (!record) return [];
    const { name, ready, summary } = present(record);
    return { name, ready, message: summary };
  });
}
