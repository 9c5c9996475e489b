// DCGM's diagnostics, as the first container of a test pod.
import { z } from 'zod';
import { parseJson } from '../../../common/json.js';
import type { DcgmResult } from '../../../contracts/gpu.js';
import { clip, few } from '../../../contracts/text.js';
import type { Container } from '../../../kube/objects.js';
import { pickEvidence } from '../../ops/evidence.js';

export const DCGM = 'dcgm';
/** How much longer a node may take, by level. */
export const DCGM_TIMES = ['0s', '1m', '10m', '45m', '5h'] as const;
const MOST_RESULTS = 200;
/** The severity of an error of configuration. */
const CONFIGURATION = 5;

const id = z.coerce.number().optional();
const warning = z.union([
  z.object({ warning: z.string(), error_severity: id }),
  z.string().transform((text) => ({ warning: text, error_severity: undefined })),
]);
/** Version 4 has `entity_id`, and version 3 `gpu_id`. */
const result = z.object({
  entity_id: id,
  gpu_id: id,
  status: z.string(),
  warnings: z.union([z.array(warning), warning]).optional(),
});
const test = z.object({
  name: z.string(),
  results: z.array(result).default([]),
  test_summary: result.partial().optional(),
});
const diagnostic = z.object({
  runtime_error: z.string().optional(),
  test_categories: z.array(z.object({ category: z.string().optional(), tests: z.array(test).default([]) })).default([]),
});
const report = z.object({
  'DCGM Diagnostic': diagnostic.optional(),
  'DCGM GPU Diagnostic': diagnostic.optional(),
  runtime_error: z.string().optional(),
});

export function dcgmContainer(image: string, level: number): Container {
  return {
    name: DCGM,
    image,
    // With no engine to reach, it starts one of its own.
    // Its JSON calls persistence mode that is off a failure.
    command: ['dcgmi', 'diag', '--run', String(level), '--json', '-p', 'software.require_persistence_mode=false'],
    securityContext: { runAsUser: 0, capabilities: { add: ['SYS_ADMIN'] } },
  };
}

function resultsOf({ name, results, test_summary: summary }: z.infer<typeof test>): DcgmResult[] {
  // A test can fail as a whole, with no GPU to blame.
  const isUnexplained = summary?.status === 'Fail' && !results.some(({ status }) => status === 'Fail');
  return [...results, ...(isUnexplained ? [summary] : [])].map(({ entity_id, gpu_id, status = '', warnings }) => ({
    gpu: entity_id ?? gpu_id,
    test: name,
    status,
    message:
      clip(
        [warnings ?? []]
          .flat()
          .map((one) => one.warning)
          .join('; '),
        200,
      ) || undefined,
  }));
}

function blamesGpu({ results, test_summary: summary }: z.infer<typeof test>): boolean {
  const failures = [...results, summary ?? {}].filter(({ status }) => status === 'Fail');
  const warnings = failures.flatMap((one) => one.warnings ?? []);
  const isOfConfiguration = warnings.length > 0 && warnings.every((one) => one.error_severity === CONFIGURATION);
  return failures.length > 0 && !isOfConfiguration;
}

const isSkipped = ({ results }: z.infer<typeof test>) =>
  results.length > 0 && results.every(({ status }) => status === 'Skip');

export interface DcgmVerdict {
  /** Those that did not pass first. */
  results: DcgmResult[];
  /** Why it is no pass. */
  failure?: string;
  /** Whether a GPU failed, and not the run itself. */
  blamesGpu?: boolean;
  /** The tests that ran on no GPU. */
  skipped?: string[];
}

/** Other lines may stand around the JSON, since a log holds both streams. */
export function judgeDcgm(log: string | undefined, exitCode: number): DcgmVerdict {
  if (log === undefined) return { results: [], failure: `the log of DCGM cannot be read (exit code ${exitCode})` };
  const parsed = report.safeParse(parseJson(/^\{[^]*^\}|^\{.*\}/m.exec(log)?.[0] ?? '')).data;
  const found = parsed?.['DCGM Diagnostic'] ?? parsed?.['DCGM GPU Diagnostic'];
  const tests = (found?.test_categories ?? []).flatMap((category) => category.tests);
  const all = tests.flatMap(resultsOf);
  const rank = ({ status }: DcgmResult) => ['Warn', 'Fail'].indexOf(status);
  const results = all.toSorted((a, b) => rank(b) - rank(a)).slice(0, MOST_RESULTS);
  const failed = all
    .filter(({ status }) => status === 'Fail')
    .map(
      ({ gpu, test, message }) => `${test}${gpu === undefined ? '' : ` on GPU ${gpu}`}${message ? `: ${message}` : ''}`,
    );
  if (failed.length > 0) return { results, failure: `DCGM's test ${few(failed, 2)}`, blamesGpu: tests.some(blamesGpu) };

  const error = found?.runtime_error ?? parsed?.runtime_error;
  const skipped = tests.filter(isSkipped).map(({ name }) => name);
  const ofHardware = (found?.test_categories ?? []).flatMap(({ category, tests }) =>
    category === 'Deployment' ? [] : tests,
  );
  // As on a GPU that DCGM does not list.
  const isOnlySoftware =
    skipped.length > 0 && ofHardware.length > 0 && ofHardware.every((one) => isSkipped(one) || one.name === 'software');
  if (!error && exitCode === 0 && !isOnlySoftware && all.some(({ status }) => status === 'Pass'))
    return { results, skipped };
  const outcome = isOnlySoftware ? `it skipped every test of the hardware: ${few(skipped, 8)}` : 'no test passed';
  const why = error ?? (found ? outcome : (pickEvidence(log) ?? 'no output'));
  return { results, failure: `DCGM could not run (exit code ${exitCode}): ${why}` };
}
