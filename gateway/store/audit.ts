// Gathers what the store knows of a session's calls, for the audit of its rows.
import type { SessionResult } from "../../common/api.js";
import { type AuditResult, auditRows } from "../tree/audit.js";
import type { SessionRecord, SessionStore } from "./store.js";

export function auditSession(
  store: SessionStore,
  { id, settings }: SessionRecord,
  { trajectories, images = {} }: Pick<SessionResult, "trajectories" | "images">,
): AuditResult {
  return auditRows(trajectories, store.turns(id), {
    routes: settings.routed_experts && store.routes.evidence(id),
    images: settings.image_token === undefined ? undefined : { tokenId: settings.image_token, files: images },
  });
}
