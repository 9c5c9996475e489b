import { once } from 'node:events';
import { createServer } from 'node:http';
import { buffer } from 'node:stream/consumers';

/** Records what is posted to it. `respond` can be replaced, to make it fail or hang. */
export async function startWebhook() {
  const server = createServer(async (request, response) => {
    hook.requests.push({ path: request.url, body: await buffer(request), response });
    hook.respond(response);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const hook = {
    url: `http://127.0.0.1:${server.address().port}`,
    requests: [],
    respond: (response) => response.end(),
    postsOf: ({ id }) =>
      hook.requests.map(({ body }) => JSON.parse(body)).filter(({ workflowId }) => workflowId.startsWith(id)),
    /** The messages to which it has responded with a success. */
    accepted: () =>
      hook.requests.flatMap(({ body, response }) =>
        response.writableEnded && response.statusCode === 200 ? JSON.parse(body) : [],
      ),
    stop: () => server.close().closeAllConnections(),
  };
  return hook;
}
