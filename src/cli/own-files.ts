import { delimiter, resolve } from 'node:path';
import { isRecord } from '../contracts/text.js';
import { splitPaths } from '../credentials/kubeconfig-files.js';
import { type AccessPolicy, policyFromEnv } from '../credentials/policy.js';
import { badInput } from './exit.js';

type Holder = Record<string, unknown>;

/** These hold a user's own keys, which mean nothing to Slipway. */
const FREE_FORM = ['values', 'labels', 'set', 'nodeSelector'];

/** Each field of an input that is a path on the worker. */
function pathFields(value: unknown, place = ''): { place: string; holder: Holder; key: string; path: string }[] {
  if (Array.isArray(value)) return value.flatMap((item, index) => pathFields(item, `${place}.${index}`));
  if (!isRecord(value)) return [];
  return Object.entries(value).flatMap(([key, path]) => {
    if (typeof path !== 'string') return FREE_FORM.includes(key) ? [] : pathFields(path, `${place}.${key}`);
    return ['kubeconfig', 'file', 'chart'].includes(key) && !path.includes('://')
      ? [{ place, holder: value, key, path }]
      : [];
  });
}

/** For a run that this command serves itself: a rerun may start in another directory. */
export function makePathsAbsolute(input: unknown): void {
  for (const { holder, key, path } of pathFields(input))
    holder[key] = key === 'kubeconfig' ? splitPaths(path).join(delimiter) : resolve(path);
}

/** Others can reach a local worker's queue, so it opens only the files, and the contexts, of its own run. */
export function policyFor(input: unknown, { anyContext }: { anyContext?: true | undefined } = {}): AccessPolicy {
  const given = policyFromEnv();
  if (given.allowedDirs) return given;
  const fields = pathFields(input);
  return {
    ...given,
    allowedDirs: fields.filter(({ key }) => key !== 'kubeconfig').map(({ path }) => path),
    trustedKubeconfigs: fields
      .filter(({ key }) => key === 'kubeconfig')
      .map(({ holder, path }) => ({
        paths: splitPaths(path),
        context: holder.context as string | undefined,
        anyContext,
      })),
  };
}

/** A rerun has the kubeconfigs of the run that it joins in the same places of its input, but perhaps at other paths. */
export function movedKubeconfigs(joined: unknown, input: unknown): AccessPolicy['movedKubeconfigs'] {
  const kubeconfigsOf = (value: unknown) =>
    new Map(
      pathFields(value)
        .filter(({ key }) => key === 'kubeconfig')
        .map(({ place, holder, path }) => [place, { list: path, context: holder.context as string | undefined }]),
    );
  const own = kubeconfigsOf(input);
  return [...kubeconfigsOf(joined)].flatMap(([place, from]) => {
    const to = own.get(place);
    return to && (to.list !== from.list || to.context !== from.context) ? { from, to } : [];
  });
}

/** A worker that may not open a run's files would fail that run, and its clean-up too. */
export function requireNamedFiles(input: unknown, kubeconfig: string | undefined): void {
  if (policyFromEnv().allowedDirs) return;
  if (pathFields(input).length > 1)
    throw badInput(
      "This run opens several files. Repeat the command that started the run, or name the files' folders in SLIPWAY_ALLOWED_DIRS",
    );
  if (!kubeconfig) throw badInput('--local-worker needs --kubeconfig, to name the file that the run may open');
}
