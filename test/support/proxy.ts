import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { Agent, createServer, request } from 'node:https';
import { buffer } from 'node:stream/consumers';
import { connect } from 'node:tls';
import { recordWrite } from './recording.js';

/** The Event that tells of a change. It is sent in the background, and is no write of the run's own. */
export const isChangeEvent = ({ url, body }) => url.includes('/events') && body.includes('"reason":"Slipway');
export const isWrite = ({ method, url, body = '' }) =>
  method === 'EXEC'
    ? /command=(remove|out|in|purge|rm|set|reload)&/.test(url)
    : method !== 'GET' && !url.includes('dryRun=All') && !isChangeEvent({ url, body });
export const writeTo = (part) => (seen) => isWrite(seen) && `${seen.url} ${seen.body}`.includes(part);

/** Faults. Each gets the request, the response, and `forward`, which sends the request on to the real server. */
export const answer =
  (status, body = '', headers = {}) =>
  ({ response }) =>
    response.writeHead(status, headers).end(body);
export const drop = ({ response }) => response.destroy();
export const hang = () => {};
/** The server does the work, and the worker never hears of it. */
export const swallowAnswer = ({ forward, pass }) => (forward ? forward().then(buffer) : pass({ deaf: true }));
export const loseAnswer = async (exchange) => {
  await swallowAnswer(exchange);
  drop(exchange);
};
export const before =
  (action) =>
  async ({ pass }) => {
    await action();
    await pass();
  };

/** Sits in front of the real API server, records what passes, and injects faults. */
export async function startProxy(plane) {
  const ca = readFileSync(plane.pki('ca.crt'));
  const agent = new Agent({ keepAlive: true, ca });
  const tls = { cert: readFileSync(plane.pki('apiserver.crt')), key: readFileSync(plane.pki('apiserver.key')) };
  const proxy = {
    requests: [],
    rules: [],
    url: '',
    /**
     * Applies a fault to the next `times` requests that match. The rule's `hits` counts them as they arrive, which is
     * before the server has seen them, and `finished` once the fault has run.
     */
    inject(matches, fault, times = Infinity) {
      const rule = { matches, fault, times, hits: 0, finished: 0, lift: () => (rule.times = 0) };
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
    const seen = {
      method,
      url: incoming.url,
      headers,
      body: body.toString(),
      bytes: 0,
      at: Date.now(),
      port: incoming.socket.remotePort,
    };
    async function forward() {
      const { host, ...sent } = headersDistinct;
      const path = seen.url.replace(/^\/k8s\/clusters\/[^/]+/, '');
      const outgoing = request({ host: plane.host, port: plane.port, method, path, headers: sent, agent });
      outgoing.on('error', () => response.destroy()).end(body);
      response.on('close', () => response.writableFinished || outgoing.destroy());
      const [upstream] = await once(outgoing, 'response');
      seen.status = upstream.statusCode;
      return upstream.on('data', ({ length }) => (seen.bytes += length)).pause();
    }
    async function pass() {
      const upstream = await forward();
      response.writeHead(upstream.statusCode, upstream.headers).flushHeaders();
      upstream.on('error', () => response.destroy()).pipe(response);
    }
    await handle({ seen, response, forward, pass });
  }

  async function handle(exchange) {
    proxy.requests.push(exchange.seen);
    recordWrite(exchange.seen);
    const rule = proxy.rules.find(({ matches, hits, times }) => hits < times && matches(exchange.seen));
    if (!rule) return exchange.pass();
    rule.hits++;
    await rule.fault(exchange);
    rule.finished++;
  }

  const server = createServer(tls, (incoming, response) => serve(incoming, response).catch(() => response.destroy()));
  // An exec is a WebSocket. A fault gets `pass`, and the socket as its response.
  server.on('upgrade', ({ method, url, headers, rawHeaders }, socket) => {
    const seen = { method: 'EXEC', url, headers, body: '', at: Date.now() };
    function pass({ deaf = false } = {}) {
      const upstream = connect({ host: plane.host, port: plane.port, ca }).on('error', () => socket.destroy());
      seen.status = 101;
      const lines = rawHeaders.map((word, index) => word + (index % 2 ? '\r\n' : ': '));
      upstream.write(`${method} ${url} HTTP/1.1\r\n${lines.join('')}\r\n`);
      socket.on('error', () => upstream.destroy());
      if (deaf) return once(upstream.resume(), 'data');
      socket.pipe(upstream).pipe(socket);
    }
    handle({ seen, response: socket, pass }).catch(() => socket.destroy());
  });
  const host = plane.ownHost ?? plane.host;
  await once(server.listen(0, host), 'listening');
  proxy.url = `https://${host}:${server.address().port}`;
  return proxy;
}
