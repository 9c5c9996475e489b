// How a field's path becomes flags.

/** By the field's own name, in any section. */
const KUBECTL_SPELLINGS: Record<string, string> = {
  ignoreDaemonSets: 'ignore-daemonsets',
  deleteEmptyDirData: 'delete-emptydir-data',
  gracePeriodSeconds: 'grace-period',
};
const SHORT_FLAGS: Record<string, string> = { nodeSelector: 'l', namespace: 'n', 'rook.namespace': 'n' };

/** An acronym is one word, and a word that ends a section's name is not repeated. */
function properSpelling(path: readonly string[]): string {
  const words = path.flatMap((name) =>
    (KUBECTL_SPELLINGS[name] ?? name.replace(/[A-Z]+/g, '-$&').toLowerCase()).split('-'),
  );
  return words.filter((word, index) => word !== words[index - 1]).join('-');
}

export function spell(path: readonly string[]): { spellings: string[]; short: string | undefined } {
  const name = path.join('.');
  // --server is every command's way to reach the cluster.
  if (name === 'server') return { spellings: ['new-server'], short: undefined };
  // kubectl's long form of -l.
  const alias = name === 'nodeSelector' ? ['selector'] : [];
  return { spellings: [properSpelling(path), ...alias], short: SHORT_FLAGS[name] };
}
