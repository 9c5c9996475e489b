/** Short enough to catch a secret that a message has cut, long enough to leave ordinary words. */
const PIECE = 8;

const toBase64 = (text: string) => Buffer.from(text).toString('base64');

/** As it is, quoted, and encoded once or twice, at each offset that it could have within a longer text. */
function formsOf(secret: string): string[] {
  const encoded = (text: string) => ['', '.', '..'].map((lead) => toBase64(lead + text));
  return [secret, JSON.stringify(secret).slice(1, -1), ...encoded(secret), ...encoded(toBase64(secret))];
}

/** Takes every piece of every secret out of a text. */
export function redact(text: string, secrets: readonly string[]): string {
  const hidden = new Array<boolean>(text.length).fill(false);
  for (const form of secrets.filter(Boolean).flatMap(formsOf)) {
    const length = Math.min(PIECE, form.length);
    for (let start = 0; start + length <= form.length; start++) {
      const piece = form.slice(start, start + length);
      for (let at = text.indexOf(piece); at >= 0; at = text.indexOf(piece, at + 1)) hidden.fill(true, at, at + length);
    }
  }
  return hidden.map((isHidden, at) => (isHidden ? (hidden[at - 1] ? '' : '[redacted]') : text[at])).join('');
}
