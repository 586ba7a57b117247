import { setTimeout as sleep } from "node:timers/promises";
import { Mutex } from "async-mutex";
import { z } from "zod";
import { InputError, messageOf } from "../../../../common/errors.js";
import { displayUrl } from "../../../../common/http/url.js";
import { ImageUnavailable } from "../../images/source.js";
import {
  type Backend,
  type BackendOptions,
  CreationRefused,
  OWNER_LABEL,
  RateLimited,
  type RemoteSandbox,
  type RemoteSpec,
  removeEach,
  SandboxGone,
  WEBSOCKET_PORT,
} from "../../remote/backend.js";
import { guestCounters, keepRenewing, startSupervisor, webSocketDialler } from "../../remote/guest.js";
import type { Account } from "./account.js";
import { createInstaller } from "./install.js";
import {
  AuthenticationError,
  CommandExitError,
  RateLimitError,
  Sandbox,
  SandboxError,
  SandboxNotFoundError,
  TemplateError,
} from "./sdk.js";
import { checkSize, VARIABLES_FILE } from "./template.js";

interface E2bOptions extends BackendOptions {
  readonly account: Account;
  readonly creationsPerSecond: number;
}

const DEFAULT_TEMPLATE = "base";
const NAME_LABEL = "rollcage.name";
/** After a 429 that outlasted the SDK's own retries, which follow Retry-After. */
const RATE_LIMIT_PAUSE_MS = 5000;
/** What E2B's largest plan allows. */
const LONGEST_MS = 24 * 3_600_000;

const listedSchema = z.array(z.object({ sandboxId: z.string().min(1), metadata: z.record(z.string(), z.string()) }));

const isRefusal = (error: unknown): boolean =>
  error instanceof AuthenticationError ||
  error instanceof TemplateError ||
  (error instanceof SandboxError && [400, 403, 404].includes(error.statusCode ?? 0));

/** Lets callers through one at a time, in order, and no closer together than the interval. */
export class Pacer {
  private readonly queue = new Mutex();
  private nextAt = 0;

  constructor(private readonly intervalMs: number) {}

  turn(signal: AbortSignal): Promise<void> {
    return this.queue.runExclusive(async () => {
      signal.throwIfAborted();
      while (performance.now() < this.nextAt) await sleep(this.nextAt - performance.now(), null, { signal });
      this.holdFor(this.intervalMs);
    });
  }

  /** Also holds those who are already waiting. */
  holdFor(ms: number): void {
    this.nextAt = Math.max(this.nextAt, performance.now() + ms);
  }
}

/** A subclass, since the SDK keeps envd's token and its own settings to itself. */
class RoutedSandbox extends Sandbox {
  /** envd publishes every listener, the agent's relay too, so a proxy that lets strangers in is refused. */
  async privateRoute(signal: AbortSignal): Promise<{ url: string; headers: Record<string, string> }> {
    const url = this.connectionConfig.sandboxUrl || `https://${this.getHost(WEBSOCKET_PORT)}`;
    const headers = { "e2b-sandbox-id": this.sandboxId, "e2b-sandbox-port": String(WEBSOCKET_PORT) };
    if (this.trafficAccessToken)
      return { url, headers: { ...headers, "e2b-traffic-access-token": this.trafficAccessToken } };

    // Tencent's proxy wants envd's token on every port instead.
    const { status, body } = await fetch(url, { headers, signal, redirect: "manual" });
    await body?.cancel();
    if (!this.envdAccessToken || (status !== 401 && status !== 403))
      throw new CreationRefused("the service gave no traffic token, and leaves the sandbox's ports open to the public");
    return { url, headers: { ...headers, "x-access-token": this.envdAccessToken } };
  }
}

/** The longest that the account's plan lets a sandbox live. The API tells it only by shortening a longer timeout. */
async function planLifetimeS(sandbox: Sandbox, leaseMs: number): Promise<number | undefined> {
  try {
    await sandbox.setTimeout(LONGEST_MS);
    const { startedAt, endAt } = await sandbox.getInfo();
    const lifetimeMs = endAt.getTime() - startedAt.getTime();
    return lifetimeMs > 0 && lifetimeMs <= LONGEST_MS ? lifetimeMs / 1000 : undefined;
  } catch {
    // A compatible service may refuse so long a timeout.
    return undefined;
  } finally {
    await sandbox.setTimeout(leaseMs);
  }
}

/** Gives the number that it removed. */
async function removeLabelled(account: Account, label: string, value: string): Promise<number> {
  const pages = Sandbox.list({ ...account, query: { metadata: { [label]: value } } });
  const ids: string[] = [];
  // All pages come first, since removals could shift them. A compatible service may ignore the filter.
  while (pages.hasNext)
    for (const { sandboxId, metadata } of listedSchema.parse(await pages.nextItems()))
      if (metadata[label] === value) ids.push(sandboxId);
  return removeEach(ids, (id) => Sandbox.kill(id, account));
}

async function checkAlive(sandbox: Sandbox, supervisor: number, signal: AbortSignal): Promise<void> {
  const processes = await sandbox.commands.list({ signal }).catch(() => undefined);
  if (processes?.every(({ pid }) => pid !== supervisor)) throw new SandboxGone("its supervisor has ended");
  if (processes) return;
  await sandbox.getInfo({ signal }).catch((error: unknown) => {
    if (error instanceof SandboxNotFoundError) throw new SandboxGone("E2B has ended it");
  });
}

/** envd gives -1 for a command that a signal ended. */
async function printedByRoot(sandbox: Sandbox, script: string, signal: AbortSignal): Promise<string | null> {
  try {
    return (await sandbox.commands.run(script, { user: "root", cwd: "/", signal })).stdout;
  } catch (error) {
    if (error instanceof CommandExitError && error.exitCode < 0) return null;
    throw error;
  }
}

export async function connectE2b({ account, agent, creationsPerSecond, maxProcesses }: E2bOptions): Promise<Backend> {
  const pacer = new Pacer(1000 / creationsPerSecond);
  const install = await createInstaller(agent);
  let plan: { readonly lifetimeS: number | undefined } | undefined;

  /** The request is never cancelled, since its reply tells what there is to remove. */
  async function request({ name, image, owner, leaseMs }: RemoteSpec): Promise<RoutedSandbox> {
    const template = image ?? DEFAULT_TEMPLATE;
    try {
      return await RoutedSandbox.create(template, {
        ...account,
        timeoutMs: leaseMs,
        metadata: { [OWNER_LABEL]: owner, [NAME_LABEL]: name },
        allowInternetAccess: false,
        network: { allowPublicTraffic: false },
      });
    } catch (error) {
      const message = `E2B made no sandbox from the template ${template}: ${messageOf(error)}`;
      if (error instanceof RateLimitError) {
        pacer.holdFor(RATE_LIMIT_PAUSE_MS);
        throw new RateLimited(message, RATE_LIMIT_PAUSE_MS);
      }
      if (isRefusal(error)) throw new CreationRefused(message);
      // Perhaps only the reply was lost. What this misses ends with its lease.
      await removeLabelled(account, NAME_LABEL, name).catch(() => undefined);
      throw new Error(message);
    }
  }

  async function create(spec: RemoteSpec, cancel: AbortSignal): Promise<RemoteSandbox> {
    await pacer.turn(cancel);
    const sandbox = await request(spec);
    const stopRenewing = keepRenewing(spec.leaseMs, (signal) => sandbox.setTimeout(spec.leaseMs, { signal }));
    async function destroy(): Promise<void> {
      stopRenewing();
      await sandbox.kill();
    }
    try {
      cancel.throwIfAborted();
      plan ??= { lifetimeS: await planLifetimeS(sandbox, spec.leaseMs) };
      const route = await sandbox.privateRoute(cancel);
      const template = spec.image ?? DEFAULT_TEMPLATE;
      if (spec.resources) await checkSize(account, { sandboxId: sandbox.sandboxId, template }, spec.resources, cancel);
      const variables = await install(sandbox, cancel);
      // Tests that ran in another Python than the image's would fail whatever the policy did.
      if (variables.length === 0 && template !== DEFAULT_TEMPLATE)
        throw new ImageUnavailable(
          `the template ${template} has no ${VARIABLES_FILE}, so its tasks would lack their image's ENV and PATH; docs/sandboxes/e2b.md has the line to add`,
        );
      // Not through envd, whose login shell would put another PATH in place.
      const command = ["env", ...variables, ...spec.command];
      // With any other timeout, envd would kill it when that is up.
      const options = { user: "root", cwd: "/", background: true, timeoutMs: 0 } as const;
      const supervisor = await sandbox.commands.run(startSupervisor(command, maxProcesses), options);
      await supervisor.disconnect();
      return {
        dial: webSocketDialler(route, spec.token, (signal) => checkAlive(sandbox, supervisor.pid, signal)),
        setNetwork: (on) => sandbox.updateNetwork({ allowInternetAccess: on }),
        limitHits: guestCounters((script, signal) => printedByRoot(sandbox, script, signal)),
        destroy,
      };
    } catch (error) {
      await destroy().catch(() => undefined);
      throw error;
    }
  }

  return {
    notes: [
      "on E2B the template sets a sandbox's size, so --cpus, --memory-mb and --disk-mb have no effect",
      "on E2B an agent has at most half of the time that your plan lets a sandbox live",
    ],
    transport: "websocket",
    hasOwnDisk: true,
    lifetimeS: () => plan?.lifetimeS,
    create,
    reap: (owner) =>
      removeLabelled(account, OWNER_LABEL, owner).catch((error: unknown) => {
        const hint = error instanceof AuthenticationError ? "refused E2B_API_KEY" : `failed: ${messageOf(error)}`;
        throw new InputError(`--sandbox e2b: ${displayUrl(account.apiUrl)} ${hint}`);
      }),
  };
}
