// Where a field stands in a YAML or JSON file. The parser keeps no positions, but tells a listener of each node.
import { loadAll, type State } from 'js-yaml';
import { documentText } from '../credentials/documents.js';
import { YAML_SCHEMA } from '../credentials/yaml-schema.js';

interface Place {
  value: unknown;
  line: number;
  /** Whether a colon follows it. */
  isKey: boolean;
  /** A list's items, or a map's keys and values. */
  parts: Place[];
}

function toPlace({ result, line, input, position }: State, parts: Place[]): Place {
  const value: unknown = result;
  const [first] = parts;
  // The parser first reads a value as if it might be the key of a map.
  if (first && parts.length === 1 && first.value === value) return first;
  const isKey = /^\s*:/.test(input.slice(position, position + 100));
  return { value, line: first?.line ?? line + 1, isKey, parts };
}

function documentOf(bytes: Uint8Array): Place | undefined {
  const open: Place[][] = [[]];
  function listener(event: string, state: State): void {
    if (event === 'open') return void open.push([]);
    const place = toPlace(state, open.pop() ?? []);
    open.at(-1)?.push(place);
  }
  loadAll(documentText(bytes), undefined, { schema: YAML_SCHEMA, json: true, listener });
  return open[0]?.find(({ value }) => value !== null);
}

/** The key or item that stands for a part, and the part itself. */
function find({ value, parts }: Place, name: PropertyKey): [Place | undefined, Place | undefined] {
  if (Array.isArray(value)) return [parts[Number(name)], parts[Number(name)]];
  const index = parts.findIndex((part) => part.isKey && String(part.value) === name);
  return index < 0 ? [undefined, undefined] : [parts[index], parts[index + 1]];
}

/** Finds the line of a field, or of the nearest section above it. The file must be one that `parseDocument` accepts. */
export function lineFinder(bytes: Uint8Array): (path: readonly PropertyKey[]) => number | undefined {
  const document = documentOf(bytes);
  return (path) => {
    let [place, line]: [Place | undefined, number | undefined] = [document, undefined];
    for (const name of path) {
      const [mark, part] = place ? find(place, name) : [];
      line = mark?.line ?? line;
      place = part;
    }
    return line;
  };
}
