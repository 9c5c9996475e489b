// Responses of the proxy, for a real node that a test cannot silence or delete.
import { nameOf, Nodes } from '../../src/kube/objects.js';

export const withNodes =
  (items) =>
  ({ response }) =>
    response
      .writeHead(200, { 'Content-Type': 'application/json' })
      .end(JSON.stringify({ kind: 'NodeList', metadata: {}, items }));

export const withSilentNode = (stack, name) => async (exchange) => {
  const items = await stack.kube.list({ kind: Nodes });
  items.find((node) => nameOf(node) === name).status.conditions = [{ type: 'Ready', status: 'Unknown' }];
  withNodes(items)(exchange);
};
