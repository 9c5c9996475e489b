import type { IncomingHttpHeaders } from 'node:http';
import { parseJson } from '../common/json.js';
import { codeOf, Failure, type FailureType, type RetryPolicy } from '../contracts/failures.js';
import { RBAC_ADVICE } from '../contracts/permissions.js';
import { clip, few } from '../contracts/text.js';
import type { Status } from './objects.js';

export interface ApiResponse {
  status: number;
  headers: IncomingHttpHeaders;
  text: string;
}

/** A refusal by the API server. */
export class ApiFailure extends Failure {
  causes: NonNullable<NonNullable<Status['details']>['causes']> = [];
  /** The server's own words. */
  said = '';
}

/** Only the API server's own word counts: an ingress in front of it says 404 too. */
export function isAbsent(error: unknown): boolean {
  return error instanceof ApiFailure && error.status === 404 && error.said !== '';
}

type Explanation = [type: FailureType, reason: string, retry: RetryPolicy, words: string];

const WRONG_CA: Explanation = [
  'AccessDenied',
  'UntrustedCertificate',
  'briefly',
  "has a certificate that the kubeconfig's CA did not sign. The kubeconfig may be from an earlier install: fetch it again",
];
const NO_CA: Explanation = [
  'AccessDenied',
  'UntrustedCertificate',
  'briefly',
  "has a certificate that the system's store does not trust, and the kubeconfig has no CA. Add certificate-authority, or set SSL_CERT_FILE on the Temporal worker",
];
const CLIENT_REFUSED: Explanation = [
  'AccessDenied',
  'ClientCertificateRefused',
  'briefly',
  'refused the client certificate. Fetch a current kubeconfig',
];
const NO_DNS: Explanation = ['Unreachable', 'NameNotResolved', 'untilDeadline', 'has a name that does not resolve yet'];
const NOT_TLS: Explanation = [
  'Unreachable',
  'NotTls',
  'never',
  "does not speak TLS. Check the port in the kubeconfig's server",
];

const NETWORK_ERRORS: Record<string, Explanation> = {
  ECONNREFUSED: ['Unreachable', 'ConnectionRefused', 'untilDeadline', 'refuses connections (ECONNREFUSED)'],
  ENOTFOUND: NO_DNS,
  EAI_AGAIN: NO_DNS,
  EPROTO: NOT_TLS,
  ERR_SSL_WRONG_VERSION_NUMBER: NOT_TLS,
  ERR_SSL_PACKET_LENGTH_TOO_LONG: NOT_TLS,
  ERR_TLS_CERT_ALTNAME_INVALID: [
    'Unreachable',
    'AddressNotInCertificate',
    'briefly',
    'has a certificate that lacks this address. Add the address to tls-san, or set tls-server-name in the kubeconfig',
  ],
  SELF_SIGNED_CERT_IN_CHAIN: WRONG_CA,
  DEPTH_ZERO_SELF_SIGNED_CERT: WRONG_CA,
  UNABLE_TO_VERIFY_LEAF_SIGNATURE: WRONG_CA,
  UNABLE_TO_GET_ISSUER_CERT_LOCALLY: WRONG_CA,
  UNABLE_TO_GET_ISSUER_CERT: WRONG_CA,
  CERT_SIGNATURE_FAILURE: WRONG_CA,
  CERT_NOT_YET_VALID: [
    'Unreachable',
    'ClockSkew',
    'untilDeadline',
    'has a certificate that is not valid yet. Check both clocks',
  ],
  CERT_HAS_EXPIRED: [
    'Unhealthy',
    'CertificateExpired',
    'never',
    'has an expired certificate. On a control-plane node run "kubeadm certs renew all", or restart RKE2 or K3s',
  ],
};

export function networkFailure(error: unknown, server: string, { hasCa = true } = {}): Failure {
  const code = codeOf(error) ?? 'no code';
  const isClientAlert = error instanceof Error && /alert (bad certificate|unknown ca|certificate)/.test(error.message);
  const fallback: Explanation = [
    'Unreachable',
    'ConnectionFailed',
    'untilDeadline',
    `dropped or failed the connection (${code})`,
  ];
  const known = isClientAlert ? CLIENT_REFUSED : (NETWORK_ERRORS[code] ?? fallback);
  const [type, reason, retry, words] = known === WRONG_CA && !hasCa ? NO_CA : known;
  return new Failure(type, reason, `The API server ${server} ${words}`, { retry });
}

/** A balancer may serve its own page for a moment; a login page or a wrong prefix stays. */
export function notKubernetes(server: string): Failure {
  const message = `${server} responds, but not as a Kubernetes API: it may be a login page. Check the server's address and path prefix`;
  return new Failure('Unreachable', 'NotKubernetes', message, { retry: 'briefly' });
}

function explainStatus(status: number, said: string, text: string): Explanation {
  if (status === 401) {
    return ['AccessDenied', 'Unauthorized', 'briefly', 'the credential was refused (401). Fetch a current kubeconfig'];
  }
  if (status === 403 && / cannot \w+ (resource|path)/.test(said)) {
    return ['AccessDenied', 'Forbidden', 'briefly', `${said}. ${RBAC_ADVICE}`];
  }
  if (status === 403) return ['AccessDenied', 'Refused', 'briefly', said || 'refused (403)'];
  if (status === 407)
    return ['AccessDenied', 'ProxyAuthentication', 'never', 'the proxy wants other credentials (407)'];
  if (status === 404)
    return ['NotFound', 'NotFound', 'briefly', said || "not found (404). Check the server's path prefix"];
  if (status === 409) return ['Conflict', 'Conflict', 'untilDeadline', said];
  if (status === 410) return ['Conflict', 'Expired', 'untilDeadline', said];
  if (status === 429) return ['Unreachable', 'Throttled', 'untilDeadline', said || 'too many requests (429)'];
  if (status < 400) return ['Unreachable', 'Redirected', 'briefly', `redirected (${status}), perhaps to a login page`];
  if ((status < 500 && status !== 408) || said.includes('field not declared in schema')) {
    return ['InvalidInput', 'Rejected', 'never', said || `rejected (${status})`];
  }
  const checks = [...text.matchAll(/^\[-\]([\w/-]+)/gm)].map(([, name = '']) => name);
  if (checks.length > 0)
    return ['Unhealthy', 'NotReady', 'untilDeadline', `it is not ready; failing checks: ${few(checks)}`];
  return ['Unreachable', 'ServerError', 'untilDeadline', `the response was ${status}${said && `: ${said}`}`];
}

/** Only the words of a Kubernetes `Status` are quoted: any other body could be anything. */
export function responseFailure({ status, headers, text }: ApiResponse, action: string, server: string): ApiFailure {
  const json = parseJson(text);
  const body = json?.kind === 'Status' ? (json as Status) : {};
  const said = clip(String(body.message ?? ''), 600);
  const [type, reason, retry, words] = explainStatus(status, said, text);
  const retryAfterMs = Number(headers['retry-after']) * 1000 || undefined;
  const message = `Cannot ${action} on ${server}: ${words}`;
  const failure = new ApiFailure(type, reason, message, { retry, status, retryAfterMs });
  return Object.assign(failure, { said, causes: body.details?.causes ?? [] });
}
