import { createReadStream } from 'node:fs';
import { stat } from 'node:fs/promises';
import { legacyHookDecode } from '@exodus/bytes/encoding-lite.js';
import { loadAll, YAMLException } from 'js-yaml';
import stripJsonComments from 'strip-json-comments';
import { codeOf, Failure } from '../contracts/failures.js';
import { YAML_SCHEMA } from './yaml-schema.js';

const MOST_FILE_BYTES = 4 * 1024 * 1024;
/** Three times what a roll-out of the largest fleet can have. Checking a value takes far more memory than its text. */
const MOST_VALUES = 250_000;
const TOO_MANY_VALUES = 'has more than 250,000 values, with its aliases expanded';
const MOST_EXPANDED_MIB = 16;

export async function readAll(
  stream: AsyncIterable<Buffer>,
  what: string,
  mostBytes = MOST_FILE_BYTES,
): Promise<Buffer> {
  const chunks: Buffer[] = [];
  let size = 0;
  for await (const chunk of stream) {
    size += chunk.length;
    if (size > mostBytes)
      throw new Failure('InvalidInput', 'FileTooLarge', `${what} is larger than ${mostBytes / 2 ** 20} MiB`);
    chunks.push(chunk);
  }
  return Buffer.concat(chunks);
}

/** Reads a small file. A pipe is read only where `pipes` allows it, since opening one can block for ever. */
export async function readSmallFile(path: string, what: string, { pipes = false } = {}): Promise<Buffer> {
  try {
    const stats = await stat(path);
    if (stats.isFile() || (pipes && !stats.isDirectory())) return await readAll(createReadStream(path), what);
  } catch (error) {
    if (error instanceof Failure) throw error;
    const code = codeOf(error);
    if (code === 'ENOENT')
      throw new Failure('NotFound', 'FileMissing', `${what} does not exist`, { retry: 'untilDeadline' });
    // An installer may write a file first and set its owner a moment later.
    const message = `${what} cannot be read (${code}). Check its path and permissions`;
    throw new Failure('AccessDenied', 'FileUnreadable', message, { retry: 'briefly' });
  }
  throw new Failure('InvalidInput', 'NotAFile', `${what} is not a regular file`);
}

/** UTF-8, or UTF-16 as Windows tools mark it. */
export const decodeText = (bytes: Uint8Array): string => legacyHookDecode(bytes);

/** Only text that then is JSON loses its // comments: in YAML, a bare URL has the same two slashes. */
function withoutJsonComments(text: string): string {
  // JSON with that many commas and brackets is refused anyway, and this parse of it has no limit.
  if (!/^\s*[{/]/.test(text) || text.split(/[,[{]/, 2 * MOST_VALUES).length === 2 * MOST_VALUES) return text;
  const stripped = stripJsonComments(text, { trailingCommas: true });
  try {
    JSON.parse(stripped);
    return stripped;
  } catch {
    return text;
  }
}

/** What the parser reads. Each value stays on its line. */
export function documentText(bytes: Uint8Array): string {
  return withoutJsonComments(decodeText(bytes).replace(/\r\n?/g, '\n'));
}

function firstDocument(text: string): string {
  const start = text.search(/^(?!---\s*(#.*)?$)[ \t]*[^\s#%]/m);
  const length = text.slice(start + 1).search(/\n(---|\.\.\.)(\s|$)/);
  return start < 0 || length < 0 ? text : text.slice(0, start + 1 + length + 1);
}

/** Some reasons end with a piece of the text. */
function describeError({ reason, mark }: YAMLException, text: string): string {
  const words = reason.replace('duplicated mapping key', 'duplicate key').replace(/\s*["!:].*/s, '');
  const line = Math.min(mark.line + 1, text.trimEnd().split('\n').length);
  return `${words} at line ${line}:${mark.column + 1}`;
}

/** An alias counts each time that it is used, so this also ends on one that holds itself. */
function excessOf(documents: unknown[]): string | undefined {
  const found = [...documents];
  let characters = 0;
  for (const value of found) {
    if (typeof value === 'string') characters += value.length;
    for (const [key, inner] of typeof value === 'object' && value !== null ? Object.entries(value) : []) {
      if (found.push(inner) > MOST_VALUES) return TOO_MANY_VALUES;
      characters += key.length;
    }
    if (characters > MOST_EXPANDED_MIB * 2 ** 20)
      return `is larger than ${MOST_EXPANDED_MIB} MiB, with its aliases expanded`;
  }
  return undefined;
}

/**
 * Parses YAML or JSON. Errors give a position and never the text, which may hold a credential.
 * `likeKubectl` lets a repeated key win and ignores later documents.
 */
export function parseDocument(bytes: Uint8Array, what: string, { likeKubectl = false } = {}): unknown {
  const refuse = (why: string) => new Failure('InvalidInput', 'BadFile', `${what} ${why}`);
  const text = documentText(bytes);
  let parsed = 0;
  // Ends a hopeless parse early. The parser closes each key too.
  function listener(event: string): void {
    if (event === 'close' && ++parsed > 2 * MOST_VALUES) throw refuse(TOO_MANY_VALUES);
  }
  let values: unknown[];
  try {
    const options = { schema: YAML_SCHEMA, json: likeKubectl, listener };
    values = loadAll(likeKubectl ? firstDocument(text) : text, undefined, options);
  } catch (error) {
    if (!(error instanceof YAMLException)) throw error;
    throw refuse(`is not valid YAML or JSON: ${describeError(error, text)}`);
  }
  const excess = excessOf(values);
  if (excess) throw refuse(excess);
  const [first, ...others] = values.filter((value) => value !== null && value !== undefined);
  if (others.length > 0) throw refuse('holds several YAML documents; give one');
  // A copy, so that a flag which changes an aliased map changes it in one place only.
  return typeof first === 'object' ? (JSON.parse(JSON.stringify(first)) as unknown) : first;
}
