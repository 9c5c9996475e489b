import { BlockList, isIP } from 'node:net';
import { badKubeconfig } from '../credentials/kubeconfig.js';

export function bareHost(url: URL): string {
  return url.hostname.replace(/^\[|\]$/g, '');
}

function inSubnet(host: string, cidr: string): boolean {
  const [network = '', bits] = cidr.split('/');
  const family = (address: string) => (isIP(address) === 6 ? 'ipv6' : 'ipv4');
  const widest = isIP(network) === 6 ? 128 : 32;
  const prefix = Number(bits ?? widest);
  if (!isIP(host) || !isIP(network) || !Number.isInteger(prefix) || prefix < 0 || prefix > widest) return false;
  const subnet = new BlockList();
  subnet.addSubnet(network, prefix, family(network));
  return subnet.check(host, family(host));
}

/** One entry of NO_PROXY, by Go's rules. The npm packages for this know no CIDRs, which clusters commonly use. */
function exempts(entry: string, host: string, port: string): boolean {
  if (entry === '*' || inSubnet(host, entry)) return true;
  const [, name = '', entryPort] = /^\[?(.*?)\]?(?::(\d+))?$/.exec(entry) ?? [];
  if (!name || (entryPort && entryPort !== port)) return false;
  if (isIP(host)) return inSubnet(host, name);
  const domain = name.replace(/^\*\./, '.');
  return domain.startsWith('.') ? host.endsWith(domain) : host === domain || host.endsWith(`.${domain}`);
}

/** The proxy that kubectl would use: the kubeconfig's, else the environment's, and that never for loopback. */
export function proxyFor(server: URL, proxyUrl: string | undefined, env: NodeJS.ProcessEnv): string | undefined {
  if (proxyUrl) {
    if (/^(https?|socks5):\/\//.test(proxyUrl) && URL.canParse(proxyUrl)) return proxyUrl;
    throw badKubeconfig("The kubeconfig's proxy-url must be an http, https or socks5 URL");
  }
  const isTls = server.protocol === 'https:';
  const proxy = isTls ? env.HTTPS_PROXY || env.https_proxy : env.HTTP_PROXY || env.http_proxy;
  if (!proxy) return undefined;

  const host = bareHost(server);
  const entries = (env.NO_PROXY || env.no_proxy || '').toLowerCase().split(',');
  const port = server.port || (isTls ? '443' : '80');
  const isLoopback = host === 'localhost' || inSubnet(host, '127.0.0.0/8') || inSubnet(host, '::1');
  if (isLoopback || entries.some((entry) => exempts(entry.trim(), host, port))) return undefined;
  return proxy.includes('://') ? proxy : `http://${proxy}`;
}
