import { z } from 'zod';

const DNS_LABEL = '[a-z0-9]([-a-z0-9]*[a-z0-9])?';
const SUBDOMAIN = new RegExp(`^${DNS_LABEL}(\\.${DNS_LABEL})*$`);
const LABEL_NAME = /^[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$/;

export const KEY_RULE = 'an optional DNS prefix and "/", then up to 63 letters, digits, "-", "_" or "."';
export const VALUE_RULE = 'up to 63 letters, digits, "-", "_" or ".", with a letter or digit at both ends';

/** The rule for the keys of labels and taints. */
export function isKey(key: string): boolean {
  const slash = key.indexOf('/');
  return LABEL_NAME.test(key.slice(slash + 1)) && (slash < 0 || (slash <= 253 && SUBDOMAIN.test(key.slice(0, slash))));
}

export function isValue(value: string): boolean {
  return value === '' || LABEL_NAME.test(value);
}

export const labelKey = z.string().refine(isKey, `must be ${KEY_RULE}`);
export const labelValue = z.string().refine(isValue, `must be ${VALUE_RULE}`);

export const objectName = z
  .string()
  .max(253, { abort: true })
  .regex(SUBDOMAIN, 'must be a Kubernetes name: lower-case letters, digits, "-" and "."');

export const dnsLabel = z
  .string()
  .max(63, { abort: true })
  .regex(new RegExp(`^${DNS_LABEL}$`), 'must be a DNS label: lower-case letters, digits and "-"');

/** Where an object is, with its usual place as the default. */
export function address(namespace: string, name: string, what: string) {
  return z
    .strictObject({
      namespace: dnsLabel.default(namespace).describe(`Namespace of ${what}`),
      name: objectName.default(name).describe(`Name of ${what}`),
    })
    .prefault({})
    .describe(`Where ${what} is`);
}

export const hostPath = z
  .string()
  .max(500)
  .regex(/^(\/[\w@+-][\w.@+-]*){2,}$/, 'must be an absolute path, at least two folders deep');

/** A string that `parse` accepts. What `parse` throws becomes the field's error. */
export function parsedBy(parse: (text: string) => unknown) {
  return z
    .string()
    .max(4096, { abort: true })
    .superRefine((text, context) => {
      try {
        parse(text);
      } catch (error) {
        if (!(error instanceof SyntaxError)) throw error;
        context.addIssue({ code: 'custom', message: error.message });
      }
    });
}

/** Any character but a control character. Python's `re` has no `\p{Cc}`, and schemas are read in other languages too. */
export const PRINTABLE = '[^\\x00-\\x1f\\x7f-\\x9f]';

export const commandWords = z.array(z.string().max(4096)).min(1, 'must not be empty').max(100);
