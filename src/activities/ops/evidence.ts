// Which part of a program's output to show as the cause of its failure.
import { characterStart, clip } from '../../contracts/text.js';

const LONGEST = 300;
const HEAD = 70;
/** Its time would make the same finding look new. */
const LOG_PREFIX =
  /^([IWEF]\d{4} [\d:.]+\s+\d+ \S+\]|\d{4}\/\d\d\/\d\d [\d:]+|time="[^"]*" level=\w+|\d{4}-\d\d-\d\dT[\d:.]+Z) /;
const ERROR = /error|fail|fatal|panic|unable|cannot|could ?not|couldn't|denied|no such|not found/i;
/** What a program says after the line with the cause. */
const AFTERMATH = /retrying after|exit status \d+"?$|is not ready$|level=info .* label to 'failed'/i;

/** One line of limited length. A chain of errors has its cause at the end, so the middle goes. */
export function quote(text: string, most = LONGEST): string {
  const line = clip(text, Infinity);
  if (line.length <= most) return line;
  return clip(line, HEAD + 1) + line.slice(characterStart(line, line.length + HEAD + 1 - most));
}

/** The last line that matches the first of the signs that any line matches. */
export function findLine(output: string, ...signs: RegExp[]): string | undefined {
  const lines = output.split('\n').map((line) => line.replace(LOG_PREFIX, ''));
  const line = signs.map((sign) => lines.findLast((one) => sign.test(one))).find(Boolean);
  return line && quote(line);
}

/** The line that carries the cause: the last error, or else the last line. Two streams may be mixed in any order. */
export function pickEvidence(output: string | undefined): string | undefined {
  const lines = (output ?? '').split('\n');
  return (
    findLine(lines.filter((line) => !AFTERMATH.test(line)).join('\n'), ERROR) ?? findLine(output ?? '', ERROR, /\S/)
  );
}
