import { existsSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { basename, dirname, join } from 'node:path';
import { afterAll, describe, expect, it } from 'vitest';
import { FAILURE_TYPES } from '../../src/contracts/failures.js';
import { WAIT_REASONS } from '../../src/contracts/wait-reasons.js';
import { inputOf, wordsOf } from '../support/command-line.js';
import { blocksOf, filesOf, PAGES, proseOf, readPage } from '../support/markdown.js';
import { ROOT } from '../support/processes.js';

const dir = mkdtempSync(join(tmpdir(), 'slipway-test-'));
afterAll(() => rmSync(dir, { recursive: true }));

const toAnchor = (heading) =>
  heading
    .toLowerCase()
    .replace(/[^\w -]/g, '')
    .replaceAll(' ', '-');
const anchorsOf = (page) => [...proseOf(page).matchAll(/^#+ (.*)$/gm)].map(([, heading]) => toAnchor(heading));

/** Those of code blocks, and the inline ones that have flags and no placeholder. */
function commandsOf(page) {
  const inBlocks = ['sh', 'console', 'yaml']
    .flatMap((language) => blocksOf(page, language))
    .join('')
    .replaceAll('\\\n', '');
  const lines = [
    ...inBlocks.matchAll(/^(?:[$#] )?(?:\w+=\S+ )*slipway (.*)$/gm),
    ...proseOf(page).matchAll(/`slipway ([a-z][^`]* -[^`]*)`/g),
  ];
  return lines.map(([, line]) => line).filter((line) => !/--help|\b[A-Z]{4,}\b/.test(line));
}

describe.each(PAGES)('%s', (page) => {
  it('links only to files and headings that exist', () => {
    const links = [...proseOf(page).matchAll(/\]\((?!https?:)([^)]*)\)/g)].map(([, link]) => link);
    const isBroken = (link) => {
      const [path, anchor] = link.split('#');
      const target = path ? join(dirname(page), path) : page;
      return !existsSync(ROOT + target) || (anchor !== undefined && !anchorsOf(target).includes(anchor));
    };
    expect(links.filter(isBroken)).toEqual([]);
  });

  it('has only valid commands and inputs', async () => {
    const files = new Map([...['docs/fleet.md', 'docs/how-to.md', page].flatMap(filesOf), ['fleet/', '/k']]);
    expect(files.get(undefined), 'an input with no command').toBeUndefined();
    function toPath(word) {
      if (!files.has(word)) return word;
      writeFileSync(join(dir, basename(word)), files.get(word));
      return join(dir, basename(word));
    }
    const flags = { fleet: toPath('fleet.yaml') };
    for (const line of commandsOf(page))
      await expect(inputOf(wordsOf(line).map(toPath), flags), line).resolves.not.toThrow();
  });
});

it('explains every failure reason in the source', () => {
  const source = readdirSync(`${ROOT}src`, { recursive: true })
    .filter((path) => path.endsWith('.ts') && path !== 'contracts/failures.ts')
    .map((path) => readFileSync(`${ROOT}src/${path}`, 'utf8'))
    .join('');
  const beforeReason = `(?:'(?:${FAILURE_TYPES.join('|')})',\\s*(?:reason: )?|\\b(?:unsafe|refuse)\\(\\s*)`;
  const reasons = new Set(
    [...source.matchAll(new RegExp(`${beforeReason}'([A-Z]\\w+)'(?!\\])`, 'g'))].map(([, reason]) => reason),
  );
  const page = readPage('docs/troubleshooting.md');
  expect(reasons.size).toBeGreaterThan(150);
  expect([...reasons].filter((reason) => !page.includes(`\`${reason}\``) && !page.includes(`### ${reason}\n`))).toEqual(
    [],
  );
});

it('explains every reason to wait', () => {
  const [section] = readPage('docs/troubleshooting.md').match(/^## Waits\n.*?^## /ms);
  expect(WAIT_REASONS.filter((reason) => !section.includes(`\`${reason}\``))).toEqual([]);
});

it("names the version of Temporal's SDK that the package needs", () => {
  const { dependencies, version } = JSON.parse(readPage('package.json'));
  expect(readPage('docs/library.md')).toContain(`}@${dependencies['@temporalio/worker']}\n`);
  expect(readPage('deploy/chart/Chart.yaml')).toContain(`version: ${version}\nappVersion: ${version}\n`);
  expect(readPage('CHANGELOG.md')).toContain(`## ${version}\n`);
});
