import { Failure } from '../contracts/failures.js';
import { isRecord } from '../contracts/text.js';
import { parseDocument, readAll, readSmallFile } from '../credentials/documents.js';
import { badInput } from './exit.js';
import { doing } from './output.js';

export async function readArgumentFile(path: string): Promise<Buffer> {
  if (path === '-') {
    doing('Reading standard input');
    return readAll(process.stdin, 'Standard input');
  }
  return readSmallFile(path, `The file ${path}`, { pipes: true }).catch((error: unknown) => {
    throw error instanceof Failure ? badInput(error.message) : error;
  });
}

export interface InputFile {
  name: string;
  bytes: Uint8Array;
  content: Record<string, unknown>;
}

export async function readInputFile(path: string, holds = "the workflow's input"): Promise<InputFile> {
  const what = path === '-' ? 'Standard input' : `The file ${path}`;
  const bytes = await readArgumentFile(path);
  const document = parseDocument(bytes, what);
  if (!isRecord(document)) throw badInput(`${what} must hold a map of ${holds}`);
  if ('contexts' in document) throw badInput(`${what} is a kubeconfig. Give it with --kubeconfig`);
  return { name: path === '-' ? 'standard input' : path, bytes, content: document };
}
