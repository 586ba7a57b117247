import { Readable } from "node:stream";
import { Hono } from "hono";
import { expect, test, vi } from "vitest";
import { unplayed } from "../../../runner/fleet/protocol.js";
import { addFleetRoutes } from "../../../src/app/fleet.js";

test("the service takes a result with all of its 30,000 changed files", async () => {
  const [app, end] = [new Hono(), vi.fn()];
  addFleetRoutes(
    app,
    (_, next) => next(),
    () => ({ end }),
  );
  const after = { kind: "file", mode: 0o644, base64: "" };
  const changes = Array.from({ length: 30_000 }, (_, at) => ({ path: `f${at}`, before: null, after }));
  const played = { ...unplayed("grader_failed", ""), work: { taskDigest: "d", outcome: "completed", changes } };
  const body = Buffer.from(JSON.stringify({ runner: "0123abcd", attempt: 1, played }));
  const incoming = Object.assign(Readable.from([body]), { headers: {} });
  expect((await app.request("/runners/end", { method: "POST" }, { incoming })).status).toBe(200);
  expect(end.mock.calls[0][0].played.work.changes).toHaveLength(30_000);
});
