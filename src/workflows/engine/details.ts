import { formatFinding } from '../../contracts/findings.js';
import { formatBar, formatFailureGroup } from '../../contracts/fleet.js';
import { describeForecast, describeUndone } from '../../contracts/maintenance.js';
import type { Progress, StepProgress } from '../../contracts/progress.js';
import { formatCounts } from '../../contracts/report.js';
import { escapeMarkdown } from '../../contracts/text.js';

function stepLines({ title, target, state, waitingFor, findings = [], outcome }: StepProgress): string[] {
  const notes = [...(waitingFor ? [`Waiting: ${waitingFor}`] : []), ...findings.map(formatFinding), outcome ?? ''];
  return [
    `- **${escapeMarkdown(target ? `${target}: ${title}` : title)}**: ${state}`,
    ...notes.filter(Boolean).map((note) => `  - ${escapeMarkdown(note)}`),
  ];
}

/** A run's details for the Temporal UI. Bullets, since its tables run together. */
export function toMarkdown({ steps, counts, warnings, pausedUntil, failure, fleet, nodes }: Progress): string {
  const { awaits } = fleet ?? nodes ?? {};
  const tally = fleet ?? nodes;
  const blocks = [
    steps.flatMap(stepLines).join('\n'),
    tally && `\`${formatBar(tally)}\``,
    nodes &&
      [...describeUndone(nodes), ...describeForecast(nodes)].map((line) => `- ${escapeMarkdown(line)}`).join('\n'),
    fleet?.failures.map((group) => `- ${escapeMarkdown(formatFailureGroup(group))}`).join('\n'),
    awaits && `**Paused**. Send the signal \`${awaits}\` to continue.`,
    failure && !failure.step ? escapeMarkdown(failure.message) : '',
    pausedUntil ? `**Paused** until ${pausedUntil}. Send the signal \`retry\` to try the step again.` : '',
    formatCounts(counts) && `Objects: ${formatCounts(counts)}`,
    ...warnings.map((warning) => `Warning: ${escapeMarkdown(warning)}`),
  ];
  return blocks.filter(Boolean).join('\n\n');
}
