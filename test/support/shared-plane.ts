// A control plane takes seconds of both cores to start, so a test worker hands one from file to file.
import { randomUUID } from 'node:crypto';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import pMap from 'p-map';
import { WORKFLOW_NAMES } from '../../src/contracts/catalogue.js';
import { ControlPlane } from '../../src/demo/control-plane.js';
import * as k from '../../src/kube/objects.js';
import { Observer } from './observer.js';
import { until } from './processes.js';
import { ReplicaSets } from './workloads.js';

const Definitions = k.defineKind('apiextensions.k8s.io/v1', 'CustomResourceDefinition');
/** What tests leave behind beyond what `Stack.reset` removes. */
const LEFTOVERS = [k.Nodes, k.ConfigMaps, k.Secrets, k.Leases, k.Events, k.Budgets, ReplicaSets, k.Pods];
/** Their removal would hold up the controllers, so a control plane that has gained one is not used again. */
const LASTING = [Definitions, k.Namespaces];

export function newTokens() {
  return Object.fromEntries(['admin', 'nobody', ...WORKFLOW_NAMES].map((user) => [user, `token-${randomUUID()}`]));
}

/** A control plane that knows a user for each token. It is not started yet. */
export function preparePlane(dir, tokens, { Plane = ControlPlane, apiServerFlags, controllerFlags, ...options } = {}) {
  const users = Object.entries(tokens).map(
    ([user, token]) => `${token},${user},${user}${user === 'admin' ? ',system:masters' : ''}`,
  );
  writeFileSync(join(dir, 'tokens.csv'), users.join('\n'));
  return Plane.prepare({
    ...options,
    dir: join(dir, 'cluster'),
    apiServerFlags: { 'token-auth-file': join(dir, 'tokens.csv'), ...apiServerFlags },
    controllerFlags: { 'node-monitor-grace-period': '1h', ...controllerFlags },
  });
}

export class SharedPlane {
  static #spare;
  tokens = newTokens();
  /** Whether the workflows' users have their permissions. */
  isGranted = false;

  static async take() {
    const taken = SharedPlane.#spare ?? (await new SharedPlane().start());
    SharedPlane.#spare = undefined;
    return taken;
  }

  async start() {
    this.dir = mkdtempSync(join(process.env.SLIPWAY_TEST_PLANES ?? tmpdir(), 'plane-'));
    this.plane = await preparePlane(this.dir, this.tokens);
    await this.plane.start();
    this.kube = new Observer(this.plane.kubeconfig);
    // The controllers publish the root CA a moment after their start.
    await until(() => this.kube.find(k.ConfigMaps, { namespace: 'kube-system', name: 'kube-root-ca.crt' }));
    this.original = new Set((await this.list([...LEFTOVERS, ...LASTING])).map(({ object }) => object.metadata.uid));
    return this;
  }

  async giveBack() {
    const isNew = ({ object: { metadata } }) =>
      !this.original.has(metadata.uid) && metadata.name !== 'kube-root-ca.crt';
    const gained = async (kinds) => (await this.list(kinds)).filter(isNew);
    if (!SharedPlane.#spare && (await gained(LASTING)).length === 0) {
      const { kube } = this;
      await pMap(await gained(LEFTOVERS), ({ kind, object }) => kube.delete(kind, object, { gracePeriodSeconds: 0 }), {
        concurrency: 16,
      });
      SharedPlane.#spare = this;
      return;
    }
    this.kube.close();
    await this.plane.stop();
    rmSync(this.dir, { recursive: true, force: true });
  }

  async list(kinds) {
    const lists = kinds.map(async (kind) => (await this.kube.list({ kind })).map((object) => ({ kind, object })));
    return (await Promise.all(lists)).flat();
  }
}
