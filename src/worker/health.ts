import { once } from 'node:events';
import { createServer, type Server } from 'node:http';

/** `/healthz` says that the process lives, and `/readyz` that it can take work. */
export async function serveHealth(host: string, port: number, isReady: () => Promise<boolean>): Promise<Server> {
  const server = createServer((request, response) => {
    if (request.url === '/healthz') response.end('ok\n');
    else if (request.url !== '/readyz') response.writeHead(404).end();
    else void isReady().then((ready) => response.writeHead(ready ? 200 : 503).end(ready ? 'ok\n' : 'no Temporal\n'));
  });
  await once(server.listen(port, host), 'listening');
  return server;
}
