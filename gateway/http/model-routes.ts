// The routes that an agent calls, in every dialect.
import { RESPONSE_ALREADY_SENT } from "@hono/node-server/utils/response";
import type { Hono } from "hono";
import { CALLER_HEADER, type GatewayInfo } from "../../common/api.js";
import { readBytes } from "../../common/http/body.js";
import type { Env } from "../../common/http/server.js";
import { findModelRoute, routeName } from "../dialects/routes.js";
import type { Sessions } from "../session/sessions.js";
import { answerModelCall, type CallOptions } from "./model-call.js";
import { type RequestCache, readRequest } from "./read-request.js";

export interface ModelRouteOptions extends CallOptions {
  readonly info: GatewayInfo;
  readonly requestCache: RequestCache | undefined;
}

/** One object with the fields that each vendor's client looks for. Any name means the one model. */
function describeModel(id: string, { context_length: contextLength, supports_tools }: GatewayInfo): object {
  return {
    ...{ id, object: "model", created: 0, owned_by: "rollcage" },
    ...{ type: "model", display_name: id, created_at: new Date(0), max_input_tokens: contextLength },
    ...{ name: `models/${id}`, inputTokenLimit: contextLength },
    max_model_len: contextLength,
    supports_tools,
  };
}

export function addModelRoutes(app: Hono<Env>, sessions: Sessions, options: ModelRouteOptions): void {
  app.post("/sessions/:id/*", async (c) => {
    const route = findModelRoute(c.req.path, c.req.query("alt"));
    if (!route) return c.notFound();
    const id = c.req.param("id");
    return sessions.admit(id, async () => {
      const body = await readBytes(c.env.incoming);
      const reader = sessions.open(id);
      reader.checkCaller(c.env.incoming.headers[CALLER_HEADER]?.toString());
      const request = await readRequest(reader, route.dialect, body, options.requestCache);
      if (c.env.incoming.socket.destroyed) return RESPONSE_ALREADY_SENT;
      // Meanwhile it can have been finalized, or have left memory.
      const session = sessions.open(id);
      if (route.job === "count") return Response.json(route.dialect.countBody(await session.count(request.call)));
      await answerModelCall(session, route.dialect, request, c.env.outgoing, options);
      return RESPONSE_ALREADY_SENT;
    });
  });

  app.get("/sessions/:id/*", (c) => {
    const [isModels, name] = routeName(c.req.path).match(/^models(?:\/(.+))?$/) ?? [];
    if (!isModels) return c.notFound();
    sessions.find(c.req.param("id"));
    const model = describeModel(name ?? "policy", options.info);
    return c.json(name ? model : { object: "list", data: [model], has_more: false, models: [model] });
  });
}
