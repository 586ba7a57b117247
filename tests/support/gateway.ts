import { expect, onTestFinished } from "vitest";
import { sessionResultSchema } from "../../common/api.js";
import { auditSession } from "../../gateway/store/audit.js";
import { plainContext } from "../../src/app/context.js";
import { connectServer } from "../../src/app/engine.js";
import { buildGateway } from "../../src/app/gateway.js";
import { buildModel } from "../../src/app/model.js";
import { COMMANDS } from "../../src/settings/commands.js";
import { resolveConfig } from "../../src/settings/resolve.js";
import { startEngine, trainedCalls } from "./engine.js";
import { logged } from "./log.js";
import { writeModel } from "./model.js";
import { scratch } from "./scratch.js";

export const ADMIN_KEY = "test-admin-key";
export const admin = { authorization: `Bearer ${ADMIN_KEY}` };
export const TOOLS = [
  {
    type: "function",
    function: { name: "bash", parameters: { type: "object", properties: { command: { type: "string" } } } },
  },
];

export const user = (content) => ({ role: "user", content });
export const system = (content) => ({ role: "system", content });
export const assistant = (content) => ({ role: "assistant", content });
export const results = (message, ...outputs) =>
  message.tool_calls.map(({ id }, at) => ({ role: "tool", tool_call_id: id, content: outputs[at] ?? "ok" }));

export const post = (url, body, headers = {}, signal = undefined) =>
  fetch(url, { method: "POST", headers, signal, body: typeof body === "string" ? body : JSON.stringify(body) });

export async function ok(pending) {
  const response = await pending;
  const text = await response.text();
  expect(response.status, text.slice(0, 300)).toBe(200);
  return JSON.parse(text);
}

export const eventsOf = (text) => [...text.matchAll(/^data: (\{.*)$/gm)].map(([, data]) => JSON.parse(data));

/** A client for one new session on a running gateway. */
export async function openSession(url, spec = {}) {
  const handle = await ok(post(`${url}/sessions`, spec, admin));
  const root = `${url}/sessions/${handle.session_id}`;
  const request = (messages, { headers, signal, ...more } = {}) =>
    post(`${handle.base_url}/chat/completions`, { model: "policy", messages, tools: TOOLS, ...more }, headers, signal);
  return {
    ...handle,
    root,
    request,
    chat: async (messages, more) => (await ok(request(messages, more))).choices[0].message,
    status: () => ok(fetch(root, { headers: admin })),
    finalize: () => ok(post(`${root}/finalize`, {}, admin)),
  };
}

export const weightsOf = (url) => ({
  weights: () => ok(fetch(`${url}/weights`, { headers: admin })),
  pause: () => ok(post(`${url}/weights/pause`, {}, admin)),
  resume: (version) => ok(post(`${url}/weights/resume`, { version }, admin)),
});

/** The gateway that the commands build, on a scripted engine with no pool in between. Other options are its `GatewayParts`. */
export async function startTestGateway({
  policy,
  model: modelOptions,
  modelFolder,
  overrides,
  settings,
  timeoutMs = 60_000,
  engineContext,
  modelName = "test",
  contextLength,
  cacheIsFlushed,
  client,
  flags,
  folder = scratch(),
  ...options
} = {}) {
  const engine = await startEngine(policy, engineContext);
  const config = await resolveConfig(COMMANDS.serve, undefined, {
    store: folder,
    model: modelFolder ?? writeModel(modelOptions),
    family: overrides?.family,
    chat_template: overrides?.chatTemplate,
    template_args: overrides?.templateArgs,
    reasoning_history: settings?.reasoningHistory,
    special_tokens: settings?.specialTokens,
    context_length: contextLength,
    prefix_cache: cacheIsFlushed ? "flushed" : "salted",
    engine_timeout: timeoutMs / 1000,
    logprobs_mode: "raw_logprobs",
    ...flags,
  });
  const context = plainContext();
  let closing: Promise<void>;
  const close = () => {
    closing ??= context.cleanup.close((error) => expect.fail(String(error)));
    return closing;
  };
  onTestFinished(close);
  const alarms = logged("warn");
  const { gateway, store } = await buildGateway(config, context, {
    loaded: { ...(await buildModel(config, context.cancel, options.fastPaths)), name: modelName },
    engine: client ?? (await connectServer(engine.url, config, context.cancel, options.fastPaths)),
    adminKey: ADMIN_KEY,
    ...options,
  });

  async function session(spec) {
    const opened = await openSession(gateway.url, spec);
    /** Finalizes, and checks the rows against both the engine's memory and the gateway's own audit. */
    const finish = async ({ cutShort = false } = {}) => {
      const result = await opened.finalize();
      expect(auditSession(store, store.session(opened.session_id), sessionResultSchema.parse(result)).problems).toEqual(
        [],
      );
      // The engine cannot know where the gateway ended a reply.
      const trained = cutShort ? null : trainedCalls(result.trajectories, engine.calls);
      return { ...result, rows: result.trajectories, trained };
    };
    return { ...opened, finish };
  }
  return {
    url: gateway.url,
    postDirectly: gateway.postDirectly,
    engine,
    calls: engine.calls,
    script: engine.script,
    store,
    folder,
    alarms,
    session,
    close,
  };
}

/** A gateway with one session, whose methods are mixed in. */
export async function startSession({ spec, ...options } = {}) {
  const gateway = await startTestGateway(options);
  return { ...gateway, ...(await gateway.session(spec)) };
}
