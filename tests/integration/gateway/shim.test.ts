// The wire between the gateway and the shim. The Python package's tests have the real one.
import { expect, test } from "vitest";
import { promptDigest } from "../../../gateway/turn/digests.js";
import { connectTo } from "../../support/sampling.js";
import { startServer } from "../../support/servers.js";
import { IMAGE_TOKEN as IMAGE } from "../../support/toy-model.js";

const WITH_IMAGES = {
  promptIds: Uint32Array.of(1, 8, IMAGE, IMAGE, 2, IMAGE, IMAGE, 3),
  images: {
    tokenId: IMAGE,
    spans: [
      { image: { bytes: Buffer.from("one") }, start: 1, end: 4 },
      { image: { bytes: Buffer.from("two") }, start: 5, end: 7 },
    ],
  },
};

/** Gives the body that was sent, and what the sink was told, in order. */
async function exchange(request, reply) {
  const card = { gives_routes: true, takes_images: true };
  const server = await startServer("shim", { card, tamper: ([whole]) => Object.assign(whole, reply) });
  const engine = await connectTo(server);
  expect(engine).toMatchObject({ givesRoutes: true, takesImages: true });
  const told = [];
  const names = ["notePrompt", "noteExpandedPrompt", "push", "noteRoutes"];
  const sink = Object.fromEntries(names.map((name) => [name, (value) => told.push([name, value])]));
  const plain = { sessionId: "s", promptIds: Uint32Array.of(1, 2), sampling: { max_tokens: 1 }, stopIds: [] };
  const error = await engine.generate({ ...plain, ...request }, sink, new AbortController().signal).then(
    () => null,
    (failure) => failure,
  );
  return { body: server.calls[0].body, told, error };
}

test.each([
  ["uint8", Uint8Array.of(3, 255)],
  ["uint16", Uint16Array.of(3, 511)],
])("routes in %s come after their tokens, also from an aborted call", async (dtype, experts) => {
  const routed_experts = { dtype, shape: [1, 1, 2], data: Buffer.from(experts.buffer).toString("base64") };
  const reply = { routed_experts, replica: "gpu1", finish_reason: "abort" };
  const { body, told, error } = await exchange({ routesFrom: 1 }, reply);
  expect(body.routes_from).toBe(1);
  expect(told).toMatchObject([
    ["notePrompt", promptDigest("[1,2]")],
    ["push", { replica: "gpu1" }],
    ["noteRoutes", { shape: [1, 1, 2] }],
  ]);
  expect([...told[2][1].experts]).toEqual([...experts]);
  expect(error.message).toContain("abort");
});

test("each image goes as one id and its file, and only the engine's own ids vouch for the prompt", async () => {
  const { body, told } = await exchange(WITH_IMAGES, { prompt_ids: [7, 7] });
  expect(body).toMatchObject({ prompt_ids: [1, IMAGE, 2, IMAGE, 3], images: [btoa("one"), btoa("two")] });
  expect(told).toEqual([
    ["noteExpandedPrompt", [7, 7]],
    ["push", expect.anything()],
  ]);

  const silent = await exchange(WITH_IMAGES, { prompt_ids: undefined, ids: [5], logprobs: [-1] });
  expect([silent.told, silent.error.message]).toEqual([[], expect.stringContaining("which ids it expanded")]);
});
