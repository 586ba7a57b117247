// Cuts the lock of a few packages out of a larger package-lock.json.

type Ranges = Readonly<Record<string, string>>;

interface LockedPackage {
  /** Set where it is installed under another. */
  readonly name?: string;
  readonly version?: string;
  readonly resolved?: string;
  readonly integrity?: string;
  readonly dependencies?: Ranges;
  readonly peerDependencies?: Ranges;
  readonly peerDependenciesMeta?: Readonly<Record<string, { readonly optional?: boolean }>>;
}

export interface Lock {
  readonly lockfileVersion: number;
  /** By path, such as `node_modules/a/node_modules/b`. The project's is the empty one. */
  readonly packages: Readonly<Record<string, LockedPackage>>;
}

/** Where Node would find `name` from the package at `from`. */
function pathOf({ packages }: Lock, name: string, from: string): string {
  const steps = from.split(/\/?node_modules\//).slice(1);
  for (let depth = steps.length; depth >= 0; depth--) {
    const path = [...steps.slice(0, depth), name].map((step) => `node_modules/${step}`).join("/");
    if (path in packages) return path;
  }
  throw new Error(`no release of ${name} is locked`);
}

/**
 * The lock of `names` and all that they need. It has no optional package: npm would take a failed download of one
 * for success, and node-llama-cpp's are its builds for every GPU.
 */
export function partialLock(lock: Lock, names: readonly string[]): Lock {
  const packages: Record<string, LockedPackage> = {};
  function add(name: string, from: string): string {
    const path = pathOf(lock, name, from);
    const { version = "", resolved, integrity, ...needs } = lock.packages[path] as LockedPackage;
    if (path in packages) return version;
    const peers = Object.entries(needs.peerDependencies ?? {}).filter(
      ([peer]) => !needs.peerDependenciesMeta?.[peer]?.optional,
    );
    const dependencies = { ...Object.fromEntries(peers), ...needs.dependencies };
    packages[path] = { name: needs.name, version, resolved, integrity, dependencies };
    for (const each of Object.keys(dependencies)) add(each, path);
    return version;
  }
  const dependencies = Object.fromEntries(names.map((name) => [name, add(name, "")]));
  return { lockfileVersion: lock.lockfileVersion, packages: { "": { dependencies }, ...packages } };
}
