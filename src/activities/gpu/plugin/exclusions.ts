// Keeps a plugin off the nodes that a DRA driver serves, and off those of another vendor.
import { z } from 'zod';
import { type Requirement, satisfies } from '../../../contracts/selectors.js';
import { canonical } from '../../../contracts/text.js';
import { byName, type DaemonSet, nameOf, type Node } from '../../../kube/objects.js';
import { requiredTerms, requireNodes } from '../../../kube/scheduling.js';
import { isTelling } from '../../cluster/gpus/plugins.js';
import { podSpecOf } from '../../cluster/workloads/daemon-sets.js';
import { AnnotationRecord } from '../../ops/records.js';

const ANNOTATION = 'slipway.dev/exclusions';
const NAME = 'metadata.name';
const OPPOSITES: Record<string, string> = { In: 'NotIn', NotIn: 'In', Exists: 'DoesNotExist', DoesNotExist: 'Exists' };

/** On the pod template: what Slipway added to the node affinity, so that a later run can tell it from the user's own. */
export const exclusionRecord = new AnnotationRecord(ANNOTATION, {
  added: z.array(z.object({ key: z.string(), operator: z.string(), values: z.array(z.string()).optional() })),
});

type Term = NonNullable<ReturnType<typeof requiredTerms>>[number];

const has = (list: readonly Requirement[], one: Requirement) =>
  list.some((other) => canonical(other) === canonical(one));
const allows = (node: Node, one: Requirement) => satisfies({ ...node.metadata.labels, [NAME]: nameOf(node) }, [one]);
const orNothing = <T>(items: T[]) => (items.length > 0 ? items : undefined);

export function exclusionsOf(daemonSet: DaemonSet | undefined): Requirement[] {
  const annotations = daemonSet?.spec.template.metadata?.annotations;
  return exclusionRecord.read(daemonSet && { metadata: { ...daemonSet.metadata, annotations } })?.added ?? [];
}

/** `edit` changes the requirements of each term of the node affinity. */
function rewrite(daemonSet: DaemonSet, added: Requirement[], edit: (own: Requirement[]) => Requirement[]): DaemonSet {
  const copy = structuredClone(daemonSet);
  const { template } = copy.spec;
  const spec = podSpecOf(copy);
  const terms = (requiredTerms(spec) ?? [{}]).flatMap(({ matchExpressions = [], matchFields = [] }): Term[] => {
    const all = edit([...matchExpressions, ...matchFields]);
    const [labels, fields] = [all.filter(({ key }) => key !== NAME), all.filter(({ key }) => key === NAME)];
    return all.length > 0 ? [{ matchExpressions: orNothing(labels), matchFields: orNothing(fields) }] : [];
  });
  const { nodeAffinity: { requiredDuringSchedulingIgnoredDuringExecution, ...preferred } = {}, ...others } =
    spec.affinity ?? {};
  const nodeAffinity = { ...preferred, ...(terms.length > 0 && requireNodes(...terms).nodeAffinity) };
  spec.affinity = unlessEmpty({ ...others, ...(unlessEmpty(nodeAffinity) && { nodeAffinity }) });
  const { [ANNOTATION]: earlier, ...annotations } = template.metadata?.annotations ?? {};
  template.metadata = {
    ...template.metadata,
    annotations: unlessEmpty({ ...annotations, ...(added.length > 0 && exclusionRecord.toAnnotations({ added })) }),
  };
  return copy;
}

function unlessEmpty<T extends object>(object: T): T | undefined {
  return Object.keys(object).length > 0 ? object : undefined;
}

/** The DaemonSet as its user asked for it. */
export function withoutExclusions(daemonSet: DaemonSet): DaemonSet {
  const added = exclusionsOf(daemonSet);
  return added.length === 0 ? daemonSet : rewrite(daemonSet, [], (own) => own.filter((one) => !has(added, one)));
}

export function withExclusions(daemonSet: DaemonSet, exclusions: readonly Requirement[]): DaemonSet {
  const own = (requiredTerms(podSpecOf(daemonSet)) ?? []).flatMap(({ matchExpressions = [] }) => matchExpressions);
  const added = exclusions.filter((one) => !has(own, one));
  return added.length === 0 ? daemonSet : rewrite(daemonSet, added, (present) => [...present, ...added]);
}

export interface Separation {
  kept: readonly Node[];
  avoided: readonly Node[];
  /** Each selects nodes to avoid, also those that join later. */
  selectors: readonly Requirement[][];
  /** They stay while they cost no node, since any change replaces every pod. */
  earlier: readonly Requirement[];
}

/** Requirements that every kept node meets, and no avoided one. It goes by labels where it can, and else by names. */
export function planExclusions({ kept, avoided, selectors, earlier }: Separation): Requirement[] {
  const isHarmless = (one: Requirement) => kept.every((node) => allows(node, one));
  const exclusions = earlier.filter(isHarmless);
  for (const selector of selectors) {
    const opposites = selector
      .filter(isTelling)
      .flatMap((one) => (OPPOSITES[one.operator] ? { ...one, operator: OPPOSITES[one.operator] as string } : []));
    const chosen = opposites.some((one) => has(exclusions, one)) ? undefined : opposites.find(isHarmless);
    if (chosen) exclusions.push(chosen);
  }
  const left = byName(avoided).filter((node) => exclusions.every((one) => allows(node, one)));
  return [...exclusions, ...left.map((node) => ({ key: NAME, operator: 'NotIn', values: [nameOf(node)] }))];
}
