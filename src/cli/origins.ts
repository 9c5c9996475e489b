// Where each part of an input came from, so that an error names what the user wrote.
import { fieldName, type Problem, UNKNOWN_FIELD } from '../contracts/validate.js';
import type { Field } from './fields.js';
import type { InputFile } from './files.js';
import { flagOf } from './flags.js';
import { lineFinder } from './lines.js';

type Path = readonly PropertyKey[];

const startsWith = (path: Path, start: Path) => start.every((part, index) => part === path[index]);

export class Origins {
  private readonly flags: { path: Path; flag: string }[] = [];
  private readonly files: { path: Path; file: InputFile; lineOf?: ReturnType<typeof lineFinder> }[] = [];

  addFlag(path: Path, flag: string): void {
    this.flags.push({ path, flag });
  }

  addFile(path: Path, file: InputFile): void {
    this.files.push({ path, file });
  }

  flagAt(path: Path): string | undefined {
    return this.flags.findLast((one) => fieldName(one.path) === fieldName(path))?.flag;
  }

  describe({ path, message }: Problem, fields: readonly Field[]): string {
    const given = this.flags.findLast((one) => startsWith(path, one.path));
    const source = given ? undefined : this.files.findLast((one) => startsWith(path, one.path));
    if (source) {
      const inFile = path.slice(source.path.length);
      const line = (source.lineOf ??= lineFinder(source.file.bytes))(inFile);
      const place = line === undefined ? source.file.name : `${source.file.name}:${line}`;
      return `${place}: ${fieldName(inFile)}: ${message}${misplacement(path, message, fields, source.path.length)}`;
    }
    const inside = fields.filter((field) => startsWith(field.path, path));
    const [field] = inside;
    const flag =
      given?.flag ?? (field && path.length > 0 ? flagOf(field) + (field.kind === 'section' ? '-…' : '') : undefined);
    const item = path
      .slice(given?.path.length ?? path.length)
      .map((part) => (typeof part === 'number' ? `, item ${part + 1}` : `, ${String(part)}`));
    const words = withFlags(message, field?.kind === 'section' || path.length === 0 ? path : path.slice(0, -1), fields);
    return `${flag ? flag + item.join('') : fieldName(path)}: ${words}`;
  }
}

/** Says where a field belongs that is known only in another section. */
function misplacement(path: Path, message: string, fields: readonly Field[], depth: number): string {
  const name = String(path.at(-1)).toLowerCase();
  // `minNodes`, or `jobsTimeout` after its flag.
  const isMeant = (field: Field) =>
    [field.path.at(-1), field.path.slice(depth).join('')].some((one) => one?.toLowerCase() === name);
  const meant = message === UNKNOWN_FIELD && fields.find(isMeant);
  return meant ? `. Did you mean ${meant.path.slice(depth).join('.')}?` : '';
}

/** Replaces the names of a section's fields with their flags. One-word names count only in a list, or at the end. */
function withFlags(message: string, section: Path, fields: readonly Field[]): string {
  return message.replace(/\b[a-z]+[A-Z]\w*|(?<=(?:with|of|in|[,:]) )[a-z]+(?=[,.]|$)/g, (name) => {
    const field = fields.find(({ path }) => fieldName(path) === fieldName([...section, name]));
    if (!field) return name;
    return flagOf(field) + (field.kind === 'section' && !field.canBeFalse ? '-…' : '');
  });
}
