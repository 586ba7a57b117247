// Doubles of each kind of inference server, over one toy model.
import { once } from "node:events";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { gate, listen } from "./engine.js";
import { expanded, sampleFrom, trueRoutes } from "./toy-model.js";
import { DOUBLES } from "./wire-formats.js";

export { expectTrueLogprobs, promptFor, trueLogprob } from "./toy-model.js";
export { DOUBLES };

/** How many tokens a whole reply has when it is aborted. */
export const SAMPLED_WHILE_HELD = 3;

/**
 * The returned object's fields can be changed while it serves. `before(call, at)` is awaited before each event (a whole
 * reply is one), `tamper(events, call)` can change them, `status` answers every request, and `dead` cuts every connection.
 * `grammar(schema)` gives what it samples under a schema. Without one it ignores a schema. `refuses(schema)` gives a 400.
 * `restart(changes)` closes the connections that are open, as a new process on the same port would find them.
 *
 * With `experts`, such as `EXPERTS`, it gives routes, which depend on `weights`. `label` is its own name for those. It
 * expands images, and `reread(prompt)` can then change their ids. The shim also needs a `card` that says so.
 * `refusesImage(bytes)` gives a 400, and `amend(call)` can change a call's `routes` and `versions`.
 * `call.abort({losesRoutes})` ends a call as its abort route does, and `call.abortion` waits for either.
 */
export async function startServer(name, settings = {}) {
  const double = DOUBLES[name];
  const state = {
    kind: double.kind,
    model: "served",
    context: 4096,
    policy: () => "hello",
    routes: {
      "/health": () => ({}),
      "/v1/models": () => ({
        data: [{ id: state.model, max_model_len: double.kind === "llamacpp" ? null : state.context, ...state.card }],
      }),
      ...double.routes,
    },
    experts: null,
    ranks: 1,
    weights: 0,
    label: "default",
    calls: [],
    posts: [],
    ...settings,
  };

  /** The call's routes and versions, for the tokens that it holds. */
  function account(call) {
    const { prompt, tokens, experts, weights, label, sampling, losesRoutes } = call;
    const read = [...prompt, ...tokens.map(({ id }) => id)].slice(0, -1);
    const hasRoutes = experts && sampling.routesFrom !== undefined && tokens.length > 0 && !losesRoutes;
    call.routes = hasRoutes
      ? read.map((id, at) => trueRoutes(at, id, weights, experts)).slice(sampling.routesFrom)
      : null;
    call.versions = [{ version: label, start: 0, end: tokens.length }];
    state.amend?.(call);
  }

  async function generate(raw, headers, response) {
    const body = JSON.parse(raw);
    const sampling = double.read(body);
    const rank = double.rankOf?.(body, headers);
    if (rank >= state.ranks)
      return response.writeHead(400).end(JSON.stringify({ error: { message: double.noSuchRank(rank, state.ranks) } }));
    const images = double.imagesIn?.(body);
    const seen = images ? expanded(body[double.field], images) : body[double.field];
    if (!seen || images?.some((bytes) => state.refusesImage?.(bytes))) return response.writeHead(400).end("bad image");
    if (sampling.schema && state.refuses?.(sampling.schema)) return response.writeHead(400).end("no such grammar");
    const prompt = (images && (await state.reread?.(seen))) || seen;
    const sampled = sampleFrom(state, prompt, sampling);
    const { experts, weights, label } = state;
    const abortion = gate();
    const call = { raw, body, prompt, images, sampling, ...sampled, experts, weights, label, abortion, dropped: false };
    Object.assign(call, {
      rank,
      id: double.idOf?.(body, headers),
      cut: () => response.socket?.end(),
      abort(how) {
        Object.assign(call, { isAborted: true }, how);
        abortion.open();
      },
    });
    state.calls.push(call);
    response.once("close", () => {
      call.dropped = !response.writableFinished;
    });
    const isStream = double.events && body.stream;
    const whole = double.reply ?? double.whole;
    account(call);
    const events = isStream ? double.events(call) : [whole(call)];
    state.tamper?.(events, call);
    call.events = events;
    response.setHeader("content-type", isStream ? "text/event-stream" : "application/json");
    for (const at of events.keys()) {
      await state.before?.(call, at);
      if (call.isAborted && at < call.tokens.length) {
        Object.assign(call, { tokens: call.tokens.slice(0, isStream ? at : SAMPLED_WHILE_HELD), finish: "abort" });
        account(call);
        events.splice(at, Infinity, isStream ? double.aborted(call) : whole(call));
      }
      if (state.dead) call.cut();
      if (!response.socket?.writable) return;
      const data = JSON.stringify(events[at]);
      await new Promise((written) => response.write(isStream ? `data: ${data}\n\n` : data, written));
    }
    response.end(isStream ? "data: [DONE]\n\n" : "");
  }

  const server = createServer(async (request, response) => {
    const raw = await text(request).catch(() => null);
    const [path] = request.url.split("?");
    if (state.dead || raw === null) return response.destroy();
    if (state.status) return response.writeHead(state.status).end(`cannot serve ${request.url}`);
    if (path === double.route) return generate(raw, request.headers, response);
    if (raw) state.posts.push({ path, body: JSON.parse(raw) });
    if (!state.routes[path]) return response.writeHead(404).end();
    const answer = await state.routes[path](JSON.parse(raw || "{}"), state);
    response.end(path === "/metrics" ? answer : JSON.stringify(answer));
  });
  const sockets = new Set();
  server.on("connection", (socket) => sockets.add(socket.once("close", () => sockets.delete(socket))));
  async function restart(changes) {
    const open = [...sockets].map((socket) => once(socket.end(), "close"));
    Object.assign(state, changes);
    await Promise.all(open);
  }
  return Object.assign(state, { url: await listen(server), restart });
}
