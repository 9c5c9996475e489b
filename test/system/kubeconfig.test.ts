import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { chmodSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { connect as dial, createServer as createTcpServer } from 'node:net';
import { connect as connectTls } from 'node:tls';
import fc from 'fast-check';
import { afterAll, beforeAll, describe, expect, it } from 'vitest';
import { stringify } from 'yaml';
import { Failure } from '../../src/contracts/failures.js';
import { ANY_PATH } from '../../src/credentials/policy.js';
import { connect } from '../../src/kube/access.js';
import { fetchProgram } from '../../src/programs/find.js';
import { PINS } from '../../src/programs/pins.js';
import { makePair } from '../support/certificates.js';
import { launch, slipway } from '../support/processes.js';
import { answer } from '../support/proxy.js';
import { blocked } from '../support/stack.js';
import { startTlsFront } from '../support/tls-front.js';
import { useStack } from '../support/use-stack.js';

const stack = useStack({ realSpeed: true, shared: false });
const WHO_AM_I = '/apis/authentication.k8s.io/v1/selfsubjectreviews';
const REVIEW = { apiVersion: 'authentication.k8s.io/v1', kind: 'SelfSubjectReview' };
const EXEC_API = 'client.authentication.k8s.io/v1';
const tunnels = [];
let kubectl,
  httpProxy,
  socksProxy,
  serial = 0;

function tunnel(socket, port, through) {
  tunnels.push(through);
  const upstream = dial(port, '127.0.0.1').on('error', () => socket.destroy());
  socket
    .on('error', () => upstream.destroy())
    .pipe(upstream)
    .pipe(socket);
}

beforeAll(async () => {
  // The oracle is the pinned kubectl, whatever PATH holds.
  kubectl = await fetchProgram('kubectl', PINS.kubectl);
  httpProxy = createServer().on('connect', ({ url, headers }, socket) => {
    socket.write('HTTP/1.1 200 OK\r\n\r\n');
    tunnel(socket, Number(url.split(':').at(-1)), headers['proxy-authorization'] ?? 'http');
  });
  socksProxy = createTcpServer(async (socket) => {
    await once(socket, 'data');
    socket.write(Buffer.from([5, 0]));
    const [request] = await once(socket, 'data');
    socket.write(Buffer.from([5, 0, 0, 1, 0, 0, 0, 0, 0, 0]));
    tunnel(socket, request.readUInt16BE(request.length - 2), 'socks');
  });
  for (const server of [httpProxy, socksProxy]) await once(server.listen(0, '127.0.0.1'), 'listening');
});
afterAll(() => [httpProxy, socksProxy].forEach((server) => server.close()));

const save = (content) =>
  stack.file(
    `config-${serial++}`,
    typeof content === 'string' || Buffer.isBuffer(content) ? content : stringify(content),
  );
const as = (user, cluster = {}) => stack.config({ user, cluster });
const token = (user = 'nobody') => ({ token: stack.tokens[user] });
const plain = () => as(token());
const noCa = { 'certificate-authority-data': undefined };
const adminCertificate = () => JSON.parse(readFileSync(stack.plane.kubeconfig, 'utf8')).users[0].user;
const direct = () => ({ server: `https://127.0.0.1:${stack.plane.port}` });
const renamed = (config, name) => JSON.parse(JSON.stringify(config).replaceAll('"default"', `"${name}"`));

function plugin(script, exec = {}) {
  const name = `plugin-${serial++}`;
  chmodSync(stack.file(name, `#!/bin/sh\n${script}\n`), 0o755);
  return { exec: { apiVersion: EXEC_API, command: `./${name}`, interactiveMode: 'Never', ...exec } };
}
const credential = (status, apiVersion = EXEC_API) =>
  `echo '${JSON.stringify({ apiVersion, kind: 'ExecCredential', status })}'`.replaceAll('\\', '\\\\');

/** Who the API server takes the caller for, or 'refused'. */
async function askKubectl(list, env = {}) {
  const args = ['create', '--raw', WHO_AM_I, '-f', save(JSON.stringify(REVIEW))];
  const { code, stdout } = await launch(kubectl, args, { env: { ...env, KUBECONFIG: list, HOME: stack.dir } }).done;
  return code === 0 ? JSON.parse(stdout).status.userInfo : 'refused';
}

const clientOf = (kubeconfig) => connect({ kubeconfig }, ANY_PATH, new AbortController().signal);
const whoIs = async (kube) =>
  (await kube.json({ method: 'POST', path: WHO_AM_I, body: REVIEW, action: 'ask' })).status.userInfo;

const WORKS = {
  'a token': () => plain(),
  'an inline client certificate': () => as(adminCertificate(), direct()),
  'relative paths': () => {
    const { 'client-certificate-data': cert, 'client-key-data': key } = adminCertificate();
    stack.file('me.crt', atob(cert));
    stack.file('me.key', atob(key));
    return as(
      { 'client-certificate': 'me.crt', 'client-key': './me.key' },
      { ...direct(), ...noCa, 'certificate-authority': 'cluster/pki/ca.crt' },
    );
  },
  JSON: () => JSON.stringify(plain()),
  'JSON indented by tabs': () => JSON.stringify(plain(), null, '\t'),
  'a BOM and CRLF': () => `\uFEFF${stringify(plain()).replaceAll('\n', '\r\n')}`,
  'UTF-16 LE': () => Buffer.from(`\uFEFF${stringify(plain())}`, 'utf16le'),
  'UTF-16 BE': () => Buffer.from(`\uFEFF${stringify(plain())}`, 'utf16le').swap16(),
  'a trailing ---': () => `${stringify(plain())}---\n`,
  'a repeated key': () => `current-context: gone\n${stringify(plain())}`,
  'null lists': () => as({ ...token(), 'as-groups': null }, { extensions: null }),
  'an unused context with no cluster': () => ({
    ...plain(),
    contexts: [...plain().contexts, { name: 'x', context: { cluster: '' } }],
  }),
  "Rancher's prefix and a trailing slash": () => as(token(), { server: `${stack.proxy.url}/k8s/clusters/c-1/` }),
  'an IPv6 literal': () =>
    as(token(), {
      server: stack.proxy.url.replace('127.0.0.1', '[::ffff:127.0.0.1]'),
      'tls-server-name': 'kubernetes',
    }),
  'tls-server-name': () =>
    as(token(), { server: stack.proxy.url.replace('127.0.0.1', 'localhost'), 'tls-server-name': 'kubernetes' }),
  'insecure-skip-tls-verify': () => as(token(), { ...noCa, 'insecure-skip-tls-verify': true }),
  'tokenFile, which beats token': () => as({ ...token('admin'), tokenFile: save(`${stack.tokens.nobody}\n`) }),
  'a missing tokenFile beside a token': () => as({ ...token(), tokenFile: 'absent' }),
  'token-file, which is no key': () => as({ ...token(), 'token-file': save(stack.tokens.admin) }),
  impersonation: () =>
    as({
      ...token('admin'),
      as: 'ops',
      'as-uid': '7',
      'as-groups': ['a', 'b'],
      'as-user-extra': { 'example.com/scope': ['read', 'write'] },
    }),
  'exec with args and env': () =>
    as(
      plugin(`[ "$1 $WORD" = "one two" ] && ${credential(token())}`, {
        args: ['one'],
        env: [{ name: 'WORD', value: 'two' }],
      }),
    ),
  'exec with env: null, reading its input': () =>
    as(plugin(`cat; ${credential(token())}`, { env: null, interactiveMode: 'IfAvailable' })),
  'exec v1beta1': () =>
    as(plugin(credential(token(), `${EXEC_API}beta1`), { apiVersion: `${EXEC_API}beta1`, interactiveMode: undefined })),
  'exec that gives a certificate': () => {
    const { 'client-certificate-data': cert, 'client-key-data': key } = adminCertificate();
    return as(plugin(credential({ clientCertificateData: atob(cert), clientKeyData: atob(key) })), direct());
  },
  'exec beside a token, so not run': () => as({ ...token(), ...plugin('exit 1') }),
  'two files with a current-context each': () => [renamed(plain(), 'first'), as(token('admin'))],
  'two files that share their names': () => [plain(), as(token('admin'))],
  'a context and its user in different files': () => [
    { ...plain(), users: [] },
    { ...as(token('admin')), 'current-context': '' },
  ],
  'an empty file in a list': () => ['', plain()],
};

const REFUSED = {
  'an empty current-context': [() => ({ ...plain(), 'current-context': '' }), /no current-context/],
  'an unknown current-context': [() => ({ ...plain(), 'current-context': 'gone' }), /no context with the name/],
  'base64 in place of YAML': [() => btoa(stringify(plain())), /If it is base64, decode it/],
  'a broken file in a list': [() => [plain(), 'users: [{'], /not valid YAML.*line 1/],
  'a context whose user is undefined': [() => ({ ...plain(), users: [] }), /names no user/],
  'two clusters of one name': [
    () => ({ ...plain(), clusters: [...plain().clusters, ...plain().clusters] }),
    /two clusters with the same name/,
  ],
  'a CA with insecure-skip-tls-verify': [
    () => as(token(), { 'insecure-skip-tls-verify': true }),
    /both a CA and insecure/,
  ],
  'a CA as file and data': [
    () => as(token(), { 'certificate-authority': 'cluster/pki/ca.crt' }),
    /both certificate-authority and/,
  ],
  'a token and a password': [() => as({ ...token(), username: 'u', password: 'p' }), /both a token and a password/],
  'groups without a user': [() => as({ ...token('admin'), 'as-groups': ['a'] }), /without a user/],
  'a removed auth-provider': [() => as({ 'auth-provider': { name: 'gcp' } }), /exec plugin instead/],
  'exec v1 with no interactiveMode': [
    () => as(plugin(credential(token()), { interactiveMode: undefined })),
    /needs interactiveMode/,
  ],
  'exec that needs a terminal': [() => as(plugin(credential(token()), { interactiveMode: 'Always' })), /no terminal/],
  'exec that fails': [() => as(plugin('echo hunter2 >&2; exit 3')), /^(?!.*hunter2).*exit code 3/],
  'exec that is not installed': [() => as(plugin('', { command: 'no-such-plugin' })), /not installed/],
  'exec that prints something else': [
    () => as(plugin('echo hunter2')),
    /^(?!.*hunter2).*did not print an ExecCredential/,
  ],
};

const toList = (content) => (Array.isArray(content) ? content : [content]).map(save).join(':');

describe('a kubeconfig', () => {
  it.each(Object.keys(WORKS))('with %s is the same user as for kubectl', async (form) => {
    const list = toList(WORKS[form]());
    const expected = await askKubectl(list);
    expect(expected).toHaveProperty('username');
    expect(await whoIs(clientOf(list))).toEqual(expected);
  });

  it.each(Object.keys(REFUSED))('with %s is refused with its cause, as kubectl refuses it', async (form) => {
    const [content, cause] = REFUSED[form];
    const list = toList(content());
    // With no usable context, kubectl turns to this address.
    expect(await askKubectl(list, { KUBERNETES_MASTER: stack.proxy.url.replace('https', 'http') })).toBe('refused');
    await expect(whoIs(clientOf(list))).rejects.toThrow(cause);
  });

  it('list may have gaps, repeats and missing files', async () => {
    const file = save(plain());
    const list = `:${stack.dir}/absent:${file}::${file}`;
    expect(await whoIs(clientOf(list))).toEqual(await askKubectl(list));
  });

  it.each([
    ['basic authentication', () => as({ username: 'u', password: 'p' }), 'Basic dTpw'],
    [
      "an oidc provider's id-token",
      () => as({ 'auth-provider': { name: 'oidc', config: { 'id-token': 'abc' } } }),
      'Bearer abc',
    ],
  ])('sends %s', async (_, content, header) => {
    await whoIs(clientOf(save(content()))).catch(() => {});
    expect(stack.proxy.requests[0].headers.authorization).toBe(header);
  });

  it('sends no credential to an http server, like kubectl', async () => {
    const seen = [];
    const server = createServer(({ headers }, response) => response.end(void seen.push(headers.authorization)));
    await once(server.listen(0, '127.0.0.1'), 'listening');
    const file = save(as(token(), { server: `http://127.0.0.1:${server.address().port}` }));
    await launch(kubectl, ['--kubeconfig', file, 'get', '--raw', '/']).done;
    await clientOf(file).request({ path: '/', action: 'ask' });
    server.close().closeAllConnections();
    expect(seen).toEqual([undefined, undefined]);
  });

  it.each([
    ['Basic dTpw', () => `http://u:p@127.0.0.1:${httpProxy.address().port}`],
    ['socks', () => `socks5://127.0.0.1:${socksProxy.address().port}`],
  ])('goes through its proxy-url (%s), on one connection', async (through, url) => {
    const file = save(as(adminCertificate(), { ...direct(), 'proxy-url': url() }));
    tunnels.length = 0;
    const [expected, kube] = [await askKubectl(file), clientOf(file)];
    expect([await whoIs(kube), await whoIs(kube)]).toEqual([expected, expected]);
    expect(tunnels).toEqual([through, through]);

    // A write waits for its socket. Another user gets a new one, and then reuses it.
    const writer = clientOf(save(as(token('admin'), { ...direct(), 'proxy-url': url() })));
    const write = { method: 'DELETE', path: '/api/v1/nodes/none', action: 'ask', beforeSend: async () => {} };
    for (const socket of ['new', 'reused'])
      await expect(writer.request(write), socket).rejects.toMatchObject({ status: 404 });
    expect(tunnels).toEqual([through, through, through]);
  });

  it('goes through HTTPS_PROXY, which resolves the name', async () => {
    const file = save(as(token('admin'), { server: `https://kubernetes.default:${stack.plane.port}` }));
    const env = { HTTPS_PROXY: `127.0.0.1:${httpProxy.address().port}`, NO_PROXY: 'example.com,10.0.0.0/8' };
    tunnels.length = 0;
    expect((await askKubectl(file, env)).username).toBe('admin');
    const { code } = await slipway(['wait-for-api', '--kubeconfig', file, '--local-worker'], {
      env: { ...stack.env, ...env },
    }).done;
    expect([code, tunnels]).toEqual([0, ['http', 'http']]);
  });
});

describe('a kubeconfig of any mix of fields', () => {
  const fronts = {};
  const clients = {};
  const inline = (text) => Buffer.from(text).toString('base64');
  const openssl = (words, input) =>
    execFileSync('openssl', words.split(' '), { cwd: stack.plane.pki(''), input, encoding: 'utf8', stdio: 'pipe' });

  function makeClient(name, algorithm, label, form = '') {
    const key = openssl(`genpkey -algorithm ${algorithm}`);
    const cert = openssl(
      `req -x509 -key ${stack.file(`${name}.key`, key)} -subj /CN=${name} -CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE`,
    );
    const saved = openssl(`pkey ${form}`.trim(), key).replace(/(BEGIN|END) [A-Z ]+/g, `$1 ${label}`);
    clients[name] = { 'client-certificate-data': inline(cert), 'client-key-data': inline(saved) };
  }

  beforeAll(async () => {
    makeClient('pkcs1-as-pkcs8', 'RSA', 'PRIVATE KEY', '-traditional');
    makeClient('pkcs8-as-pkcs1', 'RSA', 'RSA PRIVATE KEY');
    makeClient('talos', 'ED25519', 'ED25519 PRIVATE KEY');
    const root = makePair(stack, '/CN=root');
    const intermediate = makePair(stack, '/CN=intermediate', { ca: root, isCa: true });
    const leaf = makePair(stack, '/CN=api', { ca: intermediate, names: ['IP:127.0.0.1', 'DNS:kubernetes'] });
    const upstream = { host: '127.0.0.1', port: stack.plane.port, ca: readFileSync(stack.plane.pki('ca.crt')) };
    Object.assign(
      fronts,
      { root: root.cert, intermediate: intermediate.cert },
      await startTlsFront(leaf, () => connectTls(upstream)),
    );
  });
  afterAll(() => fronts.close());

  const trusting = (pem) => ({ 'certificate-authority-data': inline(pem) });
  const behindFront = (cluster) => ({ server: `https://${fronts.address}`, ...cluster });
  const CLUSTERS = {
    'its own CA': direct,
    'a CA file': () => ({ ...direct(), ...noCa, 'certificate-authority': 'cluster/pki/ca.crt' }),
    'a bundle': () => ({ ...direct(), ...trusting(fronts.root + readFileSync(stack.plane.pki('ca.crt'), 'utf8')) }),
    'another CA': () => ({ ...direct(), ...trusting(fronts.root) }),
    'no CA': () => ({ ...direct(), ...noCa }),
    'no check': () => ({ ...direct(), ...noCa, 'insecure-skip-tls-verify': true }),
    'an intermediate alone': () => behindFront(trusting(fronts.intermediate)),
    'a root whose intermediate nobody has': () => behindFront(trusting(fronts.root)),
  };
  const CREDENTIALS = {
    token,
    tokenFile: () => ({ tokenFile: save(`${stack.tokens.admin}\r\n`) }),
    exec: () => plugin(credential(token('admin'))),
    password: () => ({ username: 'u', password: 'p' }),
    certificate: adminCertificate,
    'PKCS#1 as PRIVATE KEY': () => clients['pkcs1-as-pkcs8'],
    'PKCS#8 as RSA PRIVATE KEY': () => clients['pkcs8-as-pkcs1'],
    "Talos's key": () => clients.talos,
    "another certificate's key": () => ({ ...clients.talos, 'client-key-data': adminCertificate()['client-key-data'] }),
  };
  const SAVED = {
    yaml: stringify,
    json: JSON.stringify,
    windows: (config) => `\uFEFF${stringify(config).replaceAll('\n', '\r\n')}`,
  };
  const oneOf = (table) => fc.constantFrom(...Object.keys(table));
  const mix = fc.record({
    cluster: oneOf(CLUSTERS),
    credentials: fc.uniqueArray(oneOf(CREDENTIALS), { maxLength: 2 }),
    serverName: fc.constantFrom(undefined, undefined, 'kubernetes', 'wrong.example'),
    impersonation: fc.constantFrom({}, {}, { as: 'ops' }, { as: 'ops', 'as-groups': ['a'] }, { 'as-groups': ['a'] }),
    saved: oneOf(SAVED),
  });
  const plainly = (cluster, ...credentials) => [{ cluster, credentials, impersonation: {}, saved: 'yaml' }];
  const examples = [
    plainly('an intermediate alone', 'token'),
    ...Object.keys(CREDENTIALS).map((one) => plainly('its own CA', one)),
  ];

  it('is the same user as for kubectl, or is refused by both', () =>
    fc.assert(
      fc.asyncProperty(mix, async ({ cluster, credentials, serverName, impersonation, saved }) => {
        const user = Object.assign({ ...impersonation }, ...credentials.map((one) => CREDENTIALS[one]()));
        const file = save(SAVED[saved](as(user, { ...CLUSTERS[cluster](), 'tls-server-name': serverName })));
        const refused = (error) => (error instanceof Failure ? 'refused' : error);
        expect(await whoIs(clientOf(file)).catch(refused)).toEqual(await askKubectl(file));
      }),
      { examples, numRuns: 120 },
    ));

  it("trusts the system's store where it has no CA, and else says that it has none", async () => {
    const file = save(as(token('admin'), CLUSTERS['no CA']()));
    await expect(whoIs(clientOf(file))).rejects.toThrow('the kubeconfig has no CA');
    const env = { SSL_CERT_FILE: stack.plane.pki('ca.crt') };
    expect((await askKubectl(file, env)).username).toBe('admin');
    const args = ['wait-for-api', '--kubeconfig', file, '--local-worker'];
    expect((await slipway(args, { env: { ...stack.env, ...env } }).done).code).toBe(0);
  });

  it('needs no user for "kubectl proxy", and ignores the TLS settings that are left beside it', async () => {
    const proxy = launch(kubectl, ['--kubeconfig', save(as(token('admin'), direct())), 'proxy', '--port', '0']);
    const [address] = await proxy.says(/127[\d.:]+/);
    const contexts = [{ name: 'default', context: { cluster: 'default' } }];
    const file = save({ ...as({}, { server: `http://${address}`, ...noCa }), contexts, users: undefined });
    const users = [(await askKubectl(file)).username, (await whoIs(clientOf(file))).username];
    const leftovers = { server: `http://${address}`, 'insecure-skip-tls-verify': true };
    users.push((await whoIs(clientOf(save({ ...as({}, leftovers), contexts, users: undefined })))).username);
    await proxy.kill();
    expect(users).toEqual(['admin', 'admin', 'admin']);
  });
});

describe('an exec plugin', () => {
  it('gets the KUBERNETES_EXEC_INFO that kubectl gives', async () => {
    const user = plugin(`echo "$KUBERNETES_EXEC_INFO" >> "$0.info"; ${credential(token())}`, {
      provideClusterInfo: true,
    });
    const file = save(
      as(user, { extensions: [{ name: 'client.authentication.k8s.io/exec', extension: { audience: 'x' } }] }),
    );
    await askKubectl(file);
    await whoIs(clientOf(file));
    const [theirs, ours] = readFileSync(`${stack.dir}/${user.exec.command}.info`, 'utf8')
      .trim()
      .split(/\n+/)
      .map((line) => JSON.parse(line));
    expect(ours).toEqual(theirs);
  });

  it('runs once for parallel requests, and again after a 401 or its expiry', async () => {
    const counted = (status) => plugin(`echo >> "$0.runs"; ${credential(status)}`);
    const runsOf = ({ exec }) => readFileSync(`${stack.dir}/${exec.command}.runs`).length;
    const lasting = counted(token());
    const file = save(as(lasting));
    await Promise.all([1, 2, 3, 4, 5].map(() => whoIs(clientOf(file))));
    expect(runsOf(lasting)).toBe(1);
    stack.proxy.inject(() => true, answer(401), 1);
    await whoIs(clientOf(file));
    expect(runsOf(lasting)).toBe(2);

    const expired = counted({ ...token(), expirationTimestamp: '2020-01-01T00:00:00Z' });
    const kube = clientOf(save(as(expired)));
    await whoIs(kube);
    await whoIs(kube);
    expect(runsOf(expired)).toBe(2);
  });
});

it('picks up a credential that rotates during a wait, and stays with its context', async () => {
  const tokenFile = save(stack.tokens.admin);
  const config = as({ tokenFile });
  const kubeconfig = save(config);
  const run = await stack.begin('waitForApi', { cluster: { kubeconfig }, minReadyNodes: 1 });
  await blocked(run, 'NodeReady');
  writeFileSync(tokenFile, stack.tokens.waitForApi);
  writeFileSync(kubeconfig, stringify({ ...config, 'current-context': 'another' }));
  stack.proxy.inject(({ headers }) => headers.authorization.endsWith(stack.tokens.admin), answer(401));
  stack.proxy.dropConnections();
  await stack.addNode('a');
  expect((await run.result()).readyNodes).toBe(1);
});

it('never mixes two kubeconfigs that are both named default', async () => {
  const certificateOf = (user) => {
    mkdirSync(`${stack.dir}/${user}`);
    return stack.file(
      `${user}/config`,
      stringify(
        as(
          { 'client-certificate': `../cluster/pki/${user}.crt`, 'client-key': `../cluster/pki/${user}.key` },
          direct(),
        ),
      ),
    );
  };
  const clients = [save(as(adminCertificate(), direct())), certificateOf('apiserver-kubelet-client')].map(clientOf);
  const users = [];
  for (const kube of [...clients, ...clients]) users.push((await whoIs(kube)).username);
  expect(users).toEqual(Array(2).fill(['kubernetes-super-admin', 'kube-apiserver-kubelet-client']).flat());
});
