// Episodes on every template that was downloaded, turn by turn through the gateway, against `transformers`.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, expect, test } from "vitest";
import { loadModel } from "../../../gateway/model/model.js";
import { firstOf } from "../../../gateway/model/seam.js";
import { ok, post, startTestGateway } from "../../support/gateway.js";
import { contextOf, EPISODES, SHAPES, showsAll, tagsOf } from "./conversations.js";
import { folderFor, NAMED_TOKENS } from "./folder.js";
import { renderings, TEMPLATES, tally, timeless, withTools } from "./support.js";

/** Each model call: the history that it is asked with, and that history with the reply. */
function turnsOf(episode) {
  const { messages } = episode;
  const ends = [...messages.keys()].filter((at) => messages[at].role === "assistant");
  return [...ends, messages.length].map((end) => ({
    asked: { ...episode, messages: messages.slice(0, end) },
    answered: { ...episode, messages: messages.slice(0, end + 1), args: { add_generation_prompt: false } },
    reply: messages[end],
  }));
}

const everyHistory = Object.values(EPISODES)
  .flatMap(turnsOf)
  .flatMap(({ asked, answered }) => [asked, answered]);
const inPython = await renderings([
  ...new Set(everyHistory.flatMap((history) => SHAPES.map((shape) => contextOf(history, shape)))),
]);
const { count, report } = tally();
afterAll(report);

const endOf = (text, tag) => text.lastIndexOf(tag) + tag.length;

/** Cuts what `transformers` writes after a prompt into what the model samples, and the seam up to the next prompt. */
function cut({ family, template, tokenizer, stopIds }, { asked, reply }, prompt, answered, next) {
  const [before, within] = [tagsOf(asked.messages).at(-1), tagsOf([reply]).at(-1)];
  const shown = next.startsWith(prompt) || !answered?.includes(within) ? next : answered;
  const header = prompt.slice(endOf(prompt, before));
  let start = shown.slice(endOf(shown, before), endOf(shown, within));
  if (start.startsWith(header)) start = start.slice(header.length);
  else {
    // The generation prompt has opened or closed reasoning, and the history does not.
    const parting = header.split("").findIndex((char, at) => char !== start[at]);
    const from = reply.tool_calls ? Math.max(start.lastIndexOf("<", parting), 0) : start.indexOf(reply.content);
    start = (family.opensReasoning(prompt) ? family.reasoningClose : "") + start.slice(from);
  }
  const rest = next.slice(endOf(next, within));
  const enders = [...stopIds.map((id) => tokenizer.decode([id])), ...(family.turnClosers ?? [])];
  const stopAt = firstOf(rest.split(/[A-Z]{3}\d/)[0], enders);
  const kept = prompt.slice(0, endOf(prompt, before));
  if (stopAt === undefined) {
    // DeepSeek R1's template ends a reply only after a second call. A model always stops.
    const closer = enders.find((token) => token !== NAMED_TOKENS.eos_token && template.source.chat.includes(token));
    const tail = answered?.slice(endOf(answered, within));
    const isOpen = reply.tool_calls && closer && rest.startsWith(tail);
    return isOpen ? { sample: start + tail + closer, seam: rest.slice(tail.length), kept } : null;
  }
  const end = stopAt + enders.find((token) => rest.startsWith(token, stopAt)).length;
  return { sample: start + rest.slice(0, end), seam: rest.slice(end), kept };
}

async function play(gateway, model, episode, render) {
  const { base_url, finish, session_id } = await gateway.session();
  const turns = turnsOf(episode);
  const [history, ourIds] = [[], new Map()];
  let [allowed, rows] = [[render(turns[0].asked)], 0];
  for (const [at, turn] of turns.entries()) {
    const prompt = render(turn.asked);
    const next = turn.reply && render(turns[at + 1].asked);
    const parts = next ? cut(model, turn, prompt, render(turn.answered), next) : { sample: "End.</s>" };
    if (!parts) return "episodes in which the template ends a reply with no stop token";

    for (const { role, content, tool_call_id } of turn.asked.messages.slice(history.length))
      history.push({ role, content, tool_call_id: ourIds.get(tool_call_id) });
    const stops = (events) => Object.assign(events.at(-2).choices[0], { finish_reason: "stop" });
    gateway.script({ ids: [...(await model.tokenizer.encode(parts.sample))], finish: "length", tamper: stops });
    const { message } = (
      await ok(post(`${base_url}/chat/completions`, withTools({ messages: history }, episode.tools)))
    ).choices[0];
    history.push(message);

    const given = model.tokenizer.decode(gateway.calls.at(-1).prompt);
    const ours = timeless([...ourIds].reduce((text, [scripted, id]) => text.replaceAll(id, scripted), given));
    if (!allowed.includes(ours)) expect(ours, `prompt ${at + 1}`).toBe(allowed[0]);
    if (at === 0 || ours !== allowed[0]) rows++;
    if (!next) break;

    const calls = turn.reply.tool_calls ?? [];
    expect(tagsOf([message]), parts.sample).toEqual(tagsOf([turn.reply]));
    expect(message.tool_calls ?? [], parts.sample).toHaveLength(calls.length);
    for (const [index, { id }] of calls.entries()) ourIds.set(id, message.tool_calls[index].id);
    // Where the model writes an id of its own, a result is headed by that.
    const written = gateway.store.turns(session_id).at(-1).reply.toolCalls;
    for (const [index, { modelId }] of written.entries())
      if (modelId && parts.sample.includes(modelId)) parts.seam = parts.seam.replaceAll(calls[index].id, modelId);
    // The row must go on unless the template has changed what it wrote before the reply.
    allowed = [ours + parts.sample + parts.seam, ...(next.startsWith(parts.kept) ? [] : [next])];
  }
  expect((await finish()).rows).toHaveLength(rows);
  return rows === 1 ? "episodes in one row" : "episodes in more rows, as the template rewrites them";
}

/** A real model's files name its end of turn. A made-up folder is given one only if none is found without. */
async function loadWithEndOfTurn(folder, { episode, render }) {
  const load = () => loadModel(folder, { reasoningHistory: "keep", specialTokens: "text" });
  const model = await load();
  const between = render(episode).match(/ANS1(.*)USR2/s)?.[1] ?? "";
  const ids = [...(await model.tokenizer.encode(between))];
  const end = ids.find((id) => model.tokenizer.isControl(id));
  const enders = [...model.stopIds, ...(model.family.turnClosers ?? []).map((token) => model.tokenizer.addedId(token))];
  if (end === undefined || ids.some((id) => enders.includes(id))) return model;
  writeFileSync(join(folder, "generation_config.json"), JSON.stringify({ eos_token_id: end }));
  return load();
}

test.for(TEMPLATES)("$set: $name", async (template, { skip }) => {
  const playable = Object.values(EPISODES).flatMap((episode) => {
    const renderers = SHAPES.map((shape) => (history) => inPython(template, contextOf(history, shape)));
    const render = renderers.find((each) =>
      turnsOf(episode).every(({ asked }) => showsAll(each(asked), asked.messages)),
    );
    if (!render) count(template, "episodes that transformers does not show");
    return render ? [{ episode, render }] : [];
  });
  if (playable.length === 0) skip("transformers shows no episode with this template");

  const modelFolder = folderFor(template.path);
  const model = await loadWithEndOfTurn(modelFolder, playable[0]);
  const gateway = await startTestGateway({ modelFolder, contextLength: 100_000 });
  for (const { episode, render } of playable) {
    const isUnread = episode.tools !== "null" && !model.family.readsCalls;
    const outcome = isUnread ? "episodes with calls of no known family" : await play(gateway, model, episode, render);
    if (template.set === "trl") expect(outcome).toMatch(/^episodes in (one row|more rows)/);
    count(template, outcome);
  }
});
