import { X509Certificate } from 'node:crypto';
import type { IncomingMessage } from 'node:http';
import type { TLSSocket } from 'node:tls';
import { Failure, hasStatus } from '../contracts/failures.js';
import { exec, type ExecResult } from './exec.js';
import { type Address, fullName, type Kind, type KubeObject, type Node, Pods } from './objects.js';
import { collectionPath, objectPath } from './paths.js';
import { isAbsent, notKubernetes } from './responses.js';
import type { Request, Session } from './session.js';

const PAGE_SIZE = 500;
const ONLY_METADATA = 'application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1, application/json';

/** Which objects of a kind. */
export interface Query<T extends KubeObject> {
  kind: Kind<T>;
  namespace?: string | undefined;
  labelSelector?: string | undefined;
  fieldSelector?: string | undefined;
  /** Drops objects as they arrive, where no selector can say it. */
  keep?: (object: T) => boolean;
  /** Reads a kind that the server lacks as empty. */
  optional?: boolean;
  /** The objects then have no spec and no status. Not for a watch. */
  onlyMetadata?: boolean;
}

/** A GET: it has no method and no body. */
export type ReadRequest = Pick<Request, 'path' | 'query' | 'accept' | 'action' | 'timeoutMs' | 'signal'>;

export interface LogOptions {
  container?: string | undefined;
  previous?: boolean;
  tailLines?: number;
  limitBytes?: number;
}

/** Drops what is large and never read, which is most of a Node. */
export function slim<T extends KubeObject>(object: T): T {
  delete object.metadata.managedFields;
  delete (object as Node).status?.images;
  return object;
}

/** The read-only client. It works on raw JSON, since client-node's serialiser drops the fields that it does not know. */
export class KubeReader {
  constructor(private readonly session: Session) {}

  /** For messages. */
  get server(): string {
    return this.session.server;
  }

  /** The API server's time, for the age of what it has stamped. Read something first. */
  now(): number {
    return this.session.clock.now();
  }

  /** Aborts when the session ends. */
  get signal(): AbortSignal {
    return this.session.signal;
  }

  async text(request: ReadRequest): Promise<string> {
    return (await this.session.request(asGet(request))).text;
  }

  json<T>(request: ReadRequest): Promise<T> {
    return this.session.json(asGet(request));
  }

  /** Hands the response to `read` while it arrives. */
  stream<T>(request: ReadRequest, read: (response: IncomingMessage) => Promise<T>): Promise<T> {
    return this.session.exchange(asGet(request), read);
  }

  async find<T extends KubeObject>(kind: Kind<T>, address: Address): Promise<T | undefined> {
    try {
      return await this.json<T>({ path: objectPath(kind, address), action: `get ${kind.kind} ${fullName(address)}` });
    } catch (error) {
      if (isAbsent(error)) return undefined;
      throw error;
    }
  }

  /** Like `find`, for a kind that the server may lack. */
  async findOptional<T extends KubeObject>(kind: Kind<T>, { namespace, name }: Address): Promise<T | undefined> {
    return (await this.list({ kind, namespace, fieldSelector: `metadata.name=${name}`, optional: true }))[0];
  }

  async list<T extends KubeObject>(query: Query<T>): Promise<T[]> {
    return (await this.snapshot(query)).items;
  }

  /** Every page of a list, and the version to watch from. There is none for an optional kind that is absent. */
  async snapshot<T extends KubeObject>(
    query: Query<T>,
    signal?: AbortSignal,
  ): Promise<{ items: T[]; version?: string }> {
    const { kind, namespace, labelSelector, fieldSelector, keep = () => true } = query;
    const items: T[] = [];
    let next: string | undefined;
    for (;;) {
      let page: { items?: T[] | null; metadata?: { continue?: string; resourceVersion?: string } };
      try {
        page = await this.json({
          path: collectionPath(kind, namespace),
          query: { labelSelector, fieldSelector, limit: PAGE_SIZE, continue: next },
          accept: query.onlyMetadata ? ONLY_METADATA : undefined,
          action: `list ${kind.plural}`,
          signal,
        });
      } catch (error) {
        if (query.optional && hasStatus(error, 404)) return { items: [] };
        throw error;
      }
      if (page.items === undefined || !page.metadata) throw notKubernetes(this.session.server);
      items.push(...(page.items ?? []).filter(keep).map(slim));
      next = page.metadata.continue;
      if (!next) return { items, version: page.metadata.resourceVersion ?? '' };
    }
  }

  /** Whether the server has a kind. */
  async serves(query: Query<KubeObject>): Promise<boolean> {
    return (await this.snapshot({ ...query, optional: true })).version !== undefined;
  }

  /** Part of a container's log, or nothing where it cannot be read: many control planes cannot reach their kubelets. */
  async log(pod: Address, options: LogOptions): Promise<string | undefined> {
    try {
      const request = { path: objectPath(Pods, pod, 'log'), action: `read the log of ${fullName(pod)}` };
      const query = { limitBytes: 64 * 1024, ...options };
      return await this.text({ ...request, query, timeoutMs: 3000 });
    } catch (error) {
      if (error instanceof Failure) return undefined;
      throw error;
    }
  }

  servingCertificate(): Promise<X509Certificate | undefined> {
    return this.session.exchange({ path: '/version', action: 'read /version' }, (response) => {
      const raw = (response.socket as Partial<TLSSocket>).getPeerCertificate?.().raw;
      response.resume();
      return Promise.resolve(raw && new X509Certificate(raw));
    });
  }

  /** In PEM. Nothing for one that a credential plugin issues, and so renews. */
  async clientCertificate(): Promise<string | undefined> {
    const { user, details } = await this.session.connection();
    return user.certData && !details.onRefused ? Buffer.from(user.certData, 'base64').toString() : undefined;
  }

  /** Runs a program that only reads, such as "ceph osd tree". Any other goes through the writer. */
  inspect(pod: Address, container: string, command: readonly string[]): Promise<ExecResult> {
    return exec(this.session, pod, container, command);
  }
}

/** Drops whatever else the object has, since a type does not. */
function asGet({ path, query, accept, action, timeoutMs, signal }: ReadRequest): Request {
  return { path, query, accept, action, timeoutMs, signal };
}
