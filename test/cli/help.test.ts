import { describe, expect, it } from 'vitest';
import { formatHelp } from '../../src/cli/help.js';
import { COMMON_FLAGS } from '../../src/cli/help-topics.js';
import { kebabCase } from '../../src/contracts/text.js';
import { commandsIn, newProgram } from '../support/command-line.js';
import { slipway } from '../support/processes.js';

const program = newProgram();
const linesOf = (command, showsAll) => formatHelp(command, showsAll).trimEnd().split('\n');

describe.each([program, ...commandsIn(program)].map((command) => [command.name(), command]))('%s', (_, command) => {
  it('has a page of at most 60 lines, and no line above 100 columns', () => {
    expect(linesOf(command, false).length).toBeLessThanOrEqual(60);
    expect([...linesOf(command, false), ...linesOf(command, true)].filter(({ length }) => length > 100)).toEqual([]);
  });

  it('describes each flag and argument, and shows all but the other spellings with --help-all', () => {
    const parts = [command, ...command.options, ...command.registeredArguments];
    const isBare = ({ description }) => !/^\S+ \S/.test(description.call?.(command) ?? description);
    expect(parts.filter(isBare).map((part) => part.name())).toEqual([]);
    const all = formatHelp(command, true);
    expect(command.options.filter(({ hidden, flags }) => !hidden && !all.includes(flags))).toEqual([]);
    expect(all).not.toMatch(/-i-[pd]\b|gpu-gpu|empty-dir|daemon-sets/);
  });
});

it.each(Object.entries(COMMON_FLAGS))('shows the chosen flags of %s, after its examples', (workflow, flags) => {
  const page = formatHelp(
    program.commands.find((command) => command.name() === kebabCase(workflow)),
    false,
  );
  const [, afterExamples] = page.split(/^Examples:[^]*^Usage:/m);
  expect(
    flags
      .split(/\s+/)
      .filter((flag) => !afterExamples.includes(`--${flag} `) && !afterExamples.includes(`--${flag}\n`)),
  ).toEqual([]);
});

it('begins with GPU bring-up, and shows the other flags with --help-all', async () => {
  const [top, short, all] = await Promise.all(
    [['--help'], ['bring-up', '--help'], ['bring-up', '--help-all']].map((args) => slipway(args).done),
  );
  expect(top.stdout).toMatch(/^Usage: .*\n\nGPU bring-up:\n {2}bring-up /m);
  expect([short, all].map(({ code, stdout }) => [code, stdout.includes('--karpenter-node-class-subnet-id')])).toEqual([
    [0, false],
    [0, true],
  ]);
});
