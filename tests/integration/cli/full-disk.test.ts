// A real gateway whose store is on a small tmpfs, in a mount namespace of its own.
import { expect, test } from "vitest";
import { descendants, prepareRun, startServe } from "../../support/cli.js";
import { fillDisk } from "../../support/disk.js";
import { trainedCalls } from "../../support/engine.js";
import { openSession, user } from "../../support/gateway.js";

test.each([false, true])("on a full disk a turn is an error, and its retry gets it (stream: %s)", async (stream) => {
  const { engine, modelFlags, store } = await prepareRun([], () => "a reply");
  const wrap = ["bwrap", "--dev-bind", "/", "/", "--die-with-parent", "--size", String(8 << 20), "--tmpfs", store];
  const { url, child } = await startServe(modelFlags, { wrap });
  const { request, chat, finalize } = await openSession(url);
  const free = fillDisk(`/proc/${descendants(child.pid)[0]}/root${store}`);

  const refusal = await (await request([user("go")], { stream })).text();
  expect(refusal).toMatch(/could not be recorded: database or disk is full/);
  expect(refusal).not.toContain('"finish_reason":"stop"');
  expect(await (await request([user("go")], { stream })).text()).toMatch(/disk is full/);
  free();
  await chat([user("another call")]);
  expect(await chat([user("go")])).toMatchObject({ content: "a reply" });
  expect(trainedCalls((await finalize()).trajectories, engine.calls)).toEqual([0, 1]);
  expect(engine.calls).toHaveLength(2);
});
