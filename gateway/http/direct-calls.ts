// The model routes for a runner in this process. Requests and replies are those of HTTP, with no socket between.
import type { PostDirectly } from "../../common/http/model-request.js";
import { sendError } from "../../common/http/reply-sink.js";
import { refusalOf, shuttingDown } from "../../common/http/server.js";
import { findModelRoute } from "../dialects/routes.js";
import type { Sessions } from "../session/sessions.js";
import type { AppOptions } from "./app.js";
import { answerModelCall } from "./model-call.js";

export const directCalls =
  (sessions: Sessions, options: AppOptions): PostDirectly =>
  ({ sessionId, route: path, isSse, headers, body }, out) => {
    const route = findModelRoute(`/sessions/${sessionId}${path}`, isSse ? "sse" : undefined);
    if (!route) return false;
    const call = {
      sessionId,
      route,
      header: (name: string) => (Object.hasOwn(headers, name) ? headers[name] : undefined),
      body,
    };
    const answered = options.isDraining()
      ? Promise.reject(shuttingDown())
      : sessions.admit(sessionId, () => answerModelCall(sessions, call, out, options));
    answered.catch((error: unknown) => sendError(out, refusalOf(error, route.dialect.errorBody)));
    return true;
  };
