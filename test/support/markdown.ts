import { readdirSync, readFileSync } from 'node:fs';
import { ROOT } from './processes.js';

export const PAGES = ['', 'docs/'].flatMap((dir) =>
  readdirSync(ROOT + dir).flatMap((name) => (name.endsWith('.md') ? dir + name : [])),
);

export const readPage = (page) => readFileSync(ROOT + page, 'utf8');

const BLOCK = /^( *)```(\w*)\n([^]*?)^\1```$/gm;

/** The fenced blocks of one language, without their indentation. */
export const blocksOf = (page, language) => blocksIn(readPage(page), language);

export function blocksIn(markdown, language) {
  return [...markdown.matchAll(BLOCK)]
    .filter((match) => match[2] === language)
    .map(([, indent, , text]) => text.replaceAll(new RegExp(`^${indent}`, 'gm'), ''));
}

export const proseOf = (page) => readPage(page).replace(BLOCK, '');

/** The input files of a page, by name. Each begins with its command, as a comment. */
export const filesOf = (page) =>
  blocksOf(page, 'yaml').map((text) => [/^# slipway .*-f (\S+)\n/.exec(text)?.[1], text]);
