import type { Result } from '../contracts/catalogue.js';
import { plural } from '../contracts/text.js';

const MOST_LINES = 5;
const LABEL_WIDTH = 14;

/** On one screen: --json has the longer lists. */
export function formatClusterStatus(status: Result<'clusterStatus'>): string {
  const { nodeCounts: nodes, gpus, lock, otherTools = [] } = status;
  const sections = {
    Kubernetes: [status.version],
    Nodes: [`${nodes.total} total, ${nodes.ready} Ready, ${nodes.cordoned} cordoned`],
    Cordoned: status.cordons.map(({ node, by, why }) => `${node} by ${by}${why ? `: ${why}` : ''}`),
    'Other tools': otherTools.map(({ node, tool, work }) => `${node}: ${tool} has it for ${work}`),
    GPUs: [`${gpus.total} total, ${gpus.used} used, ${gpus.free} free, ${gpus.faulty} faulty`],
    'Served by': status.providers.map(
      ({ name, managedBy, nodes }) => `${name} on ${plural(nodes, 'node')}, managed by ${managedBy}`,
    ),
    'GPU stacks': status.stacks.map(({ name, ready, message }) => (ready ? `${name} is Ready` : message)),
    Certificates: status.certificates.map(({ name, daysLeft, due }) =>
      daysLeft === undefined
        ? `${name}: expires soon`
        : `${name}: ${plural(daysLeft, 'day')} left${due ? ', due' : ''}`,
    ),
    Lock: [lock ? `${lock.holder} holds it for ${lock.work}` : 'free'],
    Claims: status.claims.map(
      ({ node, workflowId, reason, since }) => `${node} by ${workflowId} for ${reason}, since ${since}`,
    ),
  };
  return Object.entries(sections)
    .flatMap(([label, all]) => {
      const more = all.length > MOST_LINES ? ['and more: see --json'] : [];
      const lines = all.length > 0 ? [...all.slice(0, MOST_LINES), ...more] : ['none'];
      return lines.map((line, index) => (index === 0 ? label : '').padEnd(LABEL_WIDTH) + line);
    })
    .join('\n');
}
