// A gateway without some fast paths. Takes the engine's URL, the store's folder, and the name of what to leave out.
import { FAST_PATHS } from "../../../dist/gateway/fast/fast-paths.js";
import { KnownPrompts } from "../../../dist/gateway/fast/known-prompts.js";
import { plainContext } from "../../../dist/src/app/context.js";
import { buildGateway } from "../../../dist/src/app/gateway.js";
import { COMMANDS } from "../../../dist/src/settings/commands.js";
import { resolveConfig } from "../../../dist/src/settings/resolve.js";
import { MODEL } from "./workload.mjs";

const without = (name) => ({ ...FAST_PATHS, [name]: undefined });

function cacheWithout(name) {
  const cache = FAST_PATHS.requestCache();
  const parse = (sessionId, bytes) => Object.assign(cache.parse(sessionId, bytes), { [name]: undefined });
  return { ...FAST_PATHS, requestCache: () => ({ ...cache, parse }) };
}

const [engine, store, leftOut] = process.argv.slice(2);
const fastPaths = {
  nothing: FAST_PATHS,
  "request cache": without("requestCache"),
  "checking once": cacheWithout("checkItem"),
  "known digests": cacheWithout("digestMemo"),
  "fast BPE": without("loadEncoder"),
  "known prompts": { ...FAST_PATHS, promptWriter: new KnownPrompts(0, Number.POSITIVE_INFINITY) },
  "known prompts and ids as JSON": without("promptWriter"),
  "echo filter": without("echoFilter"),
  everything: {},
}[leftOut];
const config = await resolveConfig(COMMANDS.serve, undefined, { store, model: MODEL, engine: [engine] });
const { gateway } = await buildGateway(config, plainContext(), { fastPaths });
console.error(`Serving on ${gateway.url}`);
