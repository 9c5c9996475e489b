import { z } from 'zod';
import { timeout } from '../../contracts/cluster.js';
import { type Node, Nodes } from '../../kube/objects.js';
import { noteSuccess } from '../cluster/nodes/series.js';
import { writeState } from '../cluster/nodes/state.js';
import { defineActivity, inputOf } from '../ops/activity.js';

/** After a success. Until then, a repeated command skips the nodes that are done. */
export const closeSeries = defineActivity(
  inputOf({ work: z.string(), success: z.enum(['cluster', 'whole']), timeout: timeout('5m') }),
  async (attempt, { work, success }) => {
    const changeOf = (node: Node) => noteSuccess(node, work, success);
    const nodes = await attempt.kube.list({ kind: Nodes, keep: (node) => Object.keys(changeOf(node)).length > 0 });
    await writeState(attempt, nodes, changeOf);
    return { summary: 'The next start of this work is a new series' };
  },
);
