// The routes that an agent calls, in every dialect.
import type { Hono } from "hono";
import type { GatewayInfo } from "../../common/api.js";
import type { Env } from "../../common/http/server.js";
import { findModelRoute, routeName } from "../dialects/routes.js";
import type { Sessions } from "../session/sessions.js";
import { answerModelCall, type CallOptions } from "./model-call.js";

export interface ModelRouteOptions extends CallOptions {
  readonly info: GatewayInfo;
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
    return sessions.admit(id, () => answerModelCall(sessions, id, route, c.env, options));
  });

  app.get("/sessions/:id/*", (c) => {
    const [isModels, name] = routeName(c.req.path).match(/^models(?:\/(.+))?$/) ?? [];
    if (!isModels) return c.notFound();
    sessions.find(c.req.param("id"));
    const model = describeModel(name ?? "policy", options.info);
    return c.json(name ? model : { object: "list", data: [model], has_more: false, models: [model] });
  });
}
