// The two scripts that people write. Each takes the nodes in order, `maxUnavailable` at a time.

function inOrder(cluster, maxUnavailable, afterCordon) {
  const left = [...cluster.nodes];
  const taken = new Map();
  return cluster.measure(() => {
    for (const [node, doneAt] of taken) {
      if (doneAt > cluster.now) continue;
      taken.delete(node);
      node.isCordoned = false;
    }
    for (const node of left.splice(0, maxUnavailable - taken.size)) {
      node.isCordoned = true;
      taken.set(node, Infinity);
      afterCordon(node);
    }
    for (const [node, doneAt] of taken)
      if (doneAt === Infinity && node.jobs.size === 0) taken.set(node, cluster.now + node.turnMs);
    return taken.size === 0;
  });
}

export const cordonAndWait = (cluster, maxUnavailable) => inOrder(cluster, maxUnavailable, () => {});

export const drainInOrder = (cluster, maxUnavailable) =>
  inOrder(cluster, maxUnavailable, (node) => [...node.jobs].forEach((job) => cluster.evict(job)));
