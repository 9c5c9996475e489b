import { dump } from 'js-yaml';

/** As kubectl prints it: no aliases, no folded lines, and quotes around what YAML 1.1 would misread. */
export const toYaml = (value: unknown): string => dump(value, { noRefs: true, lineWidth: -1 });
