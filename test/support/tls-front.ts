import { once } from 'node:events';
import { createServer } from 'node:tls';

/** Ends TLS on loopback, and passes the bytes on to the socket that `connectUpstream` opens. */
export async function startTlsFront(tls, connectUpstream) {
  const front = createServer(tls, (socket) => {
    const upstream = connectUpstream().on('error', () => socket.destroy());
    socket
      .on('error', () => upstream.destroy())
      .pipe(upstream)
      .pipe(socket);
  });
  await once(front.listen(0, '127.0.0.1'), 'listening');
  return { address: `127.0.0.1:${front.address().port}`, close: () => front.close() };
}
