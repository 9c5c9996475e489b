// Stands in for a pod of acceptNodes. It prints the lines of the built-in test, with the machines' own figures.
import type { Pod } from '../kube/objects.js';

/** Those of a node with eight H100. */
const HEALTHY = {
  matmul: { value: 700, unit: 'TFLOP/s' },
  'host-copy': { value: 52, unit: 'GB/s' },
  'nic-all-reduce': { value: 46, unit: 'GB/s' },
};
const PAIR_TEST = 'nic-all-reduce';

export interface Speed {
  /** By test: its share of the healthy figure. The slow part is that of GPU 3. */
  speed?: Partial<Record<keyof typeof HEALTHY, number>>;
  /** Its test prints nothing, and never ends. Its partner's then hangs too. */
  hangsInTest?: boolean;
  /** NCCL finds no RDMA. */
  usesTcp?: boolean;
  /** How many test pods have started. */
  speedTests?: number;
}

export const isSpeedTest = ({ metadata }: Pod) => metadata.name.startsWith('slipway-speed-');

export const variableOf = ({ spec }: Pod, variable: string) =>
  spec?.containers[0]?.env?.find(({ name }) => name === variable)?.value;

/** The lone tests come first. A pair runs at the speed of its slower node. */
export function linesOf(machine: Speed, partner: Speed | undefined): string[] {
  const tests = Object.keys(HEALTHY) as (keyof typeof HEALTHY)[];
  const lines = tests.flatMap((test) => {
    if (machine.hangsInTest || (test === PAIR_TEST && (!partner || partner.hangsInTest))) return [];
    const share = Math.min(machine.speed?.[test] ?? 1, test === PAIR_TEST ? (partner?.speed?.[test] ?? 1) : Infinity);
    const { value, unit } = HEALTHY[test];
    const [scope, device] = test === PAIR_TEST ? ['pair', 'the NIC of GPU 3'] : ['node', 'GPU 3'];
    return `slipway-result: ${JSON.stringify({ test, scope, device, value: value * share, unit })}`;
  });
  return [...lines, `NCCL INFO Using network ${machine.usesTcp ? 'Socket' : 'IB'}`];
}
