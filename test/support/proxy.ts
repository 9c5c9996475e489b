import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { Agent, createServer, request } from 'node:https';
import { buffer } from 'node:stream/consumers';

export const isWrite = ({ method, url }) => method !== 'GET' && !url.includes('dryRun=All');
export const writeTo = (part) => (seen) => isWrite(seen) && `${seen.url} ${seen.body}`.includes(part);

/** Faults. Each gets the request, the response, and `forward`, which sends the request on to the real server. */
export const answer =
  (status, body = '', headers = {}) =>
  ({ response }) =>
    response.writeHead(status, headers).end(body);
export const drop = ({ response }) => response.destroy();
export const hang = () => {};
export const loseAnswer = async ({ response, forward }) => {
  await buffer(await forward());
  response.destroy();
};
export const before =
  (action) =>
  async ({ pass }) => {
    await action();
    await pass();
  };

/** Sits in front of the real API server, records what passes, and injects faults. */
export async function startProxy(plane) {
  const agent = new Agent({ keepAlive: true, ca: readFileSync(plane.pki('ca.crt')) });
  const tls = { cert: readFileSync(plane.pki('apiserver.crt')), key: readFileSync(plane.pki('apiserver.key')) };
  const proxy = {
    requests: [],
    rules: [],
    url: '',
    /** Applies a fault to the next `times` requests that match. Returns the rule, whose `hits` counts them. */
    inject(matches, fault, times = Infinity) {
      const rule = { matches, fault, times, hits: 0, lift: () => (rule.times = 0) };
      proxy.rules.push(rule);
      return rule;
    },
    writes: () => proxy.requests.filter(isWrite).map(({ method, url }) => `${method} ${url.split('?')[0]}`),
    dropConnections: () => server.closeAllConnections(),
    reset() {
      proxy.requests.length = proxy.rules.length = 0;
    },
    stop() {
      server.close().closeAllConnections();
      agent.destroy();
    },
  };

  async function serve(incoming, response) {
    const { method, headersDistinct, headers } = incoming;
    const body = await buffer(incoming);
    const seen = { method, url: incoming.url, headers, body: body.toString() };
    proxy.requests.push(seen);
    async function forward() {
      const { host, ...sent } = headersDistinct;
      const path = seen.url.replace(/^\/k8s\/clusters\/[^/]+/, '');
      const outgoing = request({ host: plane.host, port: plane.port, method, path, headers: sent, agent });
      outgoing.on('error', () => response.destroy()).end(body);
      response.on('close', () => response.writableFinished || outgoing.destroy());
      return (await once(outgoing, 'response'))[0];
    }
    async function pass() {
      const upstream = await forward();
      response.writeHead(upstream.statusCode, upstream.headers).flushHeaders();
      upstream.on('error', () => response.destroy()).pipe(response);
    }
    const rule = proxy.rules.find(({ matches, hits, times }) => hits < times && matches(seen));
    if (!rule) return pass();
    rule.hits++;
    await rule.fault({ seen, response, forward, pass });
  }

  const server = createServer(tls, (incoming, response) => serve(incoming, response).catch(() => response.destroy()));
  await once(server.listen(0, plane.host), 'listening');
  proxy.url = `https://${plane.host}:${server.address().port}`;
  return proxy;
}
