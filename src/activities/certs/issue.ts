// Import this only when a certificate is to be made: its library takes long to load.
import 'reflect-metadata';
import { KeyObject, webcrypto, type X509Certificate } from 'node:crypto';
import * as x509 from '@peculiar/x509';
import { CERT_LIFETIME_MS } from '../../contracts/certs.js';
import { Failure } from '../../contracts/failures.js';

/** Against clocks that lag. */
const BACKDATE_MS = 3_600_000;
const RSA = { name: 'RSASSA-PKCS1-v1_5', hash: 'SHA-256', modulusLength: 2048, publicExponent: Uint8Array.of(1, 0, 1) };
const CURVES: Record<string, string> = { prime256v1: 'P-256', secp384r1: 'P-384', secp521r1: 'P-521' };
const [SUBJECT_ALT_NAME, EXTENDED_KEY_USAGE] = ['2.5.29.17', '2.5.29.37'];

type Algorithm = typeof RSA | { name: 'ECDSA'; hash: string; namedCurve: string };

export interface Pair {
  cert: string;
  key: string;
}

export interface Issuer {
  pem: string;
  name: x509.Name;
  algorithm: Algorithm;
  /** Returns a signature as Web Crypto would. */
  sign: (bytes: ArrayBuffer) => Promise<ArrayBuffer>;
}

function algorithmOf({ publicKey: { asymmetricKeyType, asymmetricKeyDetails } }: X509Certificate): Algorithm {
  if (asymmetricKeyType === 'rsa')
    return { ...RSA, modulusLength: Math.max(2048, asymmetricKeyDetails?.modulusLength ?? 0) };
  const namedCurve = CURVES[asymmetricKeyDetails?.namedCurve ?? ''];
  if (namedCurve) return { name: 'ECDSA', hash: 'SHA-256', namedCurve };
  throw new Failure(
    'Unsupported',
    'KeyAlgorithm',
    `Keys of the type ${asymmetricKeyType} are not supported: only RSA and ECDSA`,
  );
}

const generateKeys = (algorithm: Algorithm) => webcrypto.subtle.generateKey(algorithm, true, ['sign', 'verify']);
const validity = () => ({
  notBefore: new Date(Date.now() - BACKDATE_MS),
  notAfter: new Date(Date.now() + CERT_LIFETIME_MS),
});
const named = (name: string) => new x509.Name([{ CN: [{ utf8String: name }] }]);
const toPem = (certificate: x509.X509Certificate) => `${certificate.toString('pem')}\n`;

/** A CA whose key lives only in this process, and is gone once its leaves are signed. */
export async function throwawayIssuer(commonName: string): Promise<Issuer> {
  const keys = await generateKeys(RSA);
  const name = named(commonName);
  const extensions = [
    new x509.BasicConstraintsExtension(true, undefined, true),
    new x509.KeyUsagesExtension(x509.KeyUsageFlags.keyCertSign | x509.KeyUsageFlags.digitalSignature, true),
    await x509.SubjectKeyIdentifierExtension.create(keys.publicKey),
  ];
  const certificate = await x509.X509CertificateGenerator.createSelfSigned({ name, keys, extensions, ...validity() });
  return {
    pem: toPem(certificate),
    name,
    algorithm: RSA,
    sign: (bytes) => webcrypto.subtle.sign(RSA, keys.privateKey, bytes),
  };
}

/** A CA whose key is elsewhere. `sign` returns a SHA-256 signature as OpenSSL writes it. */
export function remoteIssuer(ca: X509Certificate, sign: (bytes: Buffer) => Promise<Buffer>): Issuer {
  const algorithm = algorithmOf(ca);
  const formatter = new x509.AsnEcSignatureFormatter();
  return {
    pem: ca.toString(),
    name: new x509.X509Certificate(ca.toString()).subjectName,
    algorithm,
    async sign(bytes) {
      const signature = new Uint8Array(await sign(Buffer.from(bytes))).buffer;
      return formatter.toWebSignature(algorithm, signature) ?? signature;
    },
  };
}

async function issue(issuer: Issuer, subject: x509.Name, algorithm: Algorithm, own: x509.Extension[]): Promise<Pair> {
  const { publicKey, privateKey } = await generateKeys(algorithm);
  // An old and a new CA of one name are told apart by this.
  const keyId = new x509.X509Certificate(issuer.pem).getExtension(x509.SubjectKeyIdentifierExtension)?.keyId;
  const usages =
    x509.KeyUsageFlags.digitalSignature | (algorithm.name === 'ECDSA' ? 0 : x509.KeyUsageFlags.keyEncipherment);
  const extensions = [
    new x509.BasicConstraintsExtension(false, undefined, true),
    new x509.KeyUsagesExtension(usages, true),
    ...(keyId ? [new x509.AuthorityKeyIdentifierExtension(keyId)] : []),
    ...own,
  ];
  // The library asks a Web Crypto provider for the signature, and reads only the algorithm of the key.
  const provider = {
    getRandomValues: webcrypto.getRandomValues.bind(webcrypto),
    subtle: {
      exportKey: webcrypto.subtle.exportKey.bind(webcrypto.subtle),
      sign: (_algorithm: unknown, _key: unknown, bytes: ArrayBuffer) => issuer.sign(bytes),
    },
  };
  const signingKey = { algorithm: { ...issuer.algorithm, hash: { name: 'SHA-256' } } } as never;
  const certificate = await x509.X509CertificateGenerator.create(
    {
      subject,
      issuer: issuer.name,
      publicKey,
      signingKey,
      signingAlgorithm: issuer.algorithm,
      extensions,
      ...validity(),
    },
    provider,
  );
  return {
    cert: toPem(certificate),
    key: KeyObject.from(privateKey).export({ type: 'pkcs8', format: 'pem' }).toString(),
  };
}

/** A certificate for both ends of a connection. It keeps the alternative names of `old`. */
export function issueLeaf(
  issuer: Issuer,
  commonName: string,
  dnsNames: string[],
  old?: X509Certificate,
): Promise<Pair> {
  const kept = old && new x509.X509Certificate(old.toString()).getExtension(x509.SubjectAlternativeNameExtension);
  const names = [...dnsNames.map((value) => ({ type: 'dns' as const, value })), ...(kept?.names.toJSON() ?? [])];
  return issue(issuer, named(commonName), RSA, [
    new x509.SubjectAlternativeNameExtension([...new Map(names.map((name) => [name.value, name])).values()]),
    new x509.ExtendedKeyUsageExtension([x509.ExtendedKeyUsage.serverAuth, x509.ExtendedKeyUsage.clientAuth]),
  ]);
}

/** The same subject, names, usages and kind of key, with a new key and a new year. */
export function reissue(issuer: Issuer, old: X509Certificate): Promise<Pair> {
  const { subjectName, extensions } = new x509.X509Certificate(old.toString());
  const kept = extensions.filter(({ type }) => type === SUBJECT_ALT_NAME || type === EXTENDED_KEY_USAGE);
  return issue(issuer, subjectName, algorithmOf(old), kept);
}
