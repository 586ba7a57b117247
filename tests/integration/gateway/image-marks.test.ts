// Inside, an image is a mark in a message's text. Whoever reads the messages gets it in a form of their own.
import { expect, test } from "vitest";
import { imageMark } from "../../../gateway/turn/images.js";
import { cli } from "../../support/cli.js";
import { startSession, user } from "../../support/gateway.js";
import { picture, showTwoImages, startSeeing, textPart } from "../../support/seeing.js";
import { EXPERTS } from "../../support/toy-model.js";
import { startView } from "../../support/viewer.js";

const [DARK, LIGHT, OTHER] = [30, 220, 99].map((shade) => picture(shade));

async function exportOf(store, ...flags) {
  const { code, stdout, stderr } = await cli(["export", "--store", store, "--format", ...flags]);
  expect(code, stderr).toBe(0);
  return stdout
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));
}

test("a conversation and a branch's detail name each image", async () => {
  const session = await (await startSeeing()).session({ with_conversations: true });
  const history = await showTwoImages(session, DARK, LIGHT);
  await session.chat(history.with(2, { ...history[2], content: [OTHER.part] }).slice(0, 3));
  const result = await session.finalize();
  expect(JSON.stringify(result)).not.toContain("\uFDEF");
  const contents = result.conversations.flatMap(({ messages }) => messages.map(({ content }) => content));
  expect(contents).toContainEqual(expect.stringMatching(new RegExp(`^Compare\\s*\\[${DARK.name}]\\s*with`)));
  expect(contents).toContain(`[${LIGHT.name}]`);
  expect(result.trajectories.map(({ branch_detail }) => branch_detail)).toContain(
    `messages[2] (tool): "[${LIGHT.name}]" became "[${OTHER.name}]"`,
  );
});

test("sft and atif hold each image in its place, and no routes", async () => {
  const session = await startSeeing({ experts: EXPERTS });
  await showTwoImages(session, DARK, LIGHT);
  const { trajectories } = await session.finalize();

  const [example] = await exportOf(session.folder, "sft");
  expect(example.images).toEqual([DARK.url, LIGHT.url]);
  expect(example.messages.map(({ content }) => content.map(({ type }) => type).join())).toEqual([
    "text,image,text",
    "text",
    "image",
    "text",
  ]);
  const perTurn = await exportOf(session.folder, "sft", "--per-turn");
  expect(perTurn.map(({ images }) => images)).toEqual([[DARK.url], [DARK.url, LIGHT.url]]);

  const [{ steps, extra }] = await exportOf(session.folder, "atif");
  const source = ({ url }) => ({ type: "image", source: { media_type: "image/png", path: url } });
  expect(steps[0].message[1]).toEqual(source(DARK));
  expect(steps[1].observation.results[0].content).toEqual([source(LIGHT)]);
  expect(extra.images).toEqual(trajectories[0].images);
  expect(extra).not.toHaveProperty("routed_experts");
});

test("the viewer serves an episode's own images behind its key, and its search passes over their marks", async () => {
  const session = await startSeeing();
  await showTwoImages(session, DARK, LIGHT);
  await session.finalize();
  const another = await session.session();
  await another.chat([user([textPart("And this?"), OTHER.part])]);
  await another.finalize();
  const { url, ask, request } = await startView([session.folder]);

  const query = { id: session.session_id, digest: LIGHT.digest };
  const response = await request("image", query);
  expect(Buffer.from(await response.arrayBuffer())).toEqual(LIGHT.bytes);
  expect(response.headers.get("content-type")).toBe("image/png");
  expect(response.headers.get("x-content-type-options")).toBe("nosniff");
  expect((await fetch(`${url}/view/api/image?${new URLSearchParams(query)}`)).status).toBe(401);
  expect((await request("image", { ...query, digest: OTHER.digest })).status).toBe(404);
  session.store.sql("UPDATE images SET media_type = 'image/svg+xml'").run();
  expect((await request("image", query)).headers.get("content-type")).toBe("application/octet-stream");

  const found = async (said) => (await ask("episodes", { said })).total;
  expect([await found("WITH the screen"), await found(DARK.digest.slice(0, 8))]).toEqual([1, 0]);
});

test("where no images are shown, what looks like a mark is the agent's own text", async () => {
  const text = `see ${imageMark(DARK.digest)}`;
  const session = await startSession({ spec: { with_conversations: true } });
  await session.chat([user(text)]);
  expect((await session.finalize()).conversations[0].messages[0].content).toBe(text);
  expect((await exportOf(session.folder, "sft"))[0].messages[0].content).toBe(text);
  expect((await exportOf(session.folder, "atif"))[0].steps[0].message).toBe(text);
  const { ask } = await startView([session.folder]);
  expect((await ask("transcript", { id: session.session_id, row: 0 })).entries[0].message.parts).toEqual([text]);
  expect((await ask("episodes", { said: DARK.digest })).total).toBe(1);
});
