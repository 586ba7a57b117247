import { describe, expect, test } from "vitest";
import { gate } from "../../support/engine.js";
import { assistant, results, startSession, system, TOOLS, user } from "../../support/gateway.js";
import { bash, canonical, fullRender, textOf, toolCall } from "../../support/model.js";

const reasons = (rows) => rows.map((row) => row.branch_reason);

describe("fault 6: echoes", () => {
  test("a tidied echo continues the row with the stored ids", async () => {
    const { script, chat, calls, finish } = await startSession();
    script(
      `<think>\nplan\n</think>\n\n Sure. \n${toolCall("bash", '{"b": 1.0,  "a": 2}')}`,
      "<think>\nhm\n</think>\n\n  text  ",
    );
    const first = await chat([user("go")]);
    const tidied = {
      role: "assistant",
      content: "Sure.",
      tool_calls: [{ ...first.tool_calls[0], function: { name: "Bash", arguments: '{"a":2,"b":1,"c":0}' } }],
    };
    const history = [user([{ type: "text", text: "go" }]), tidied, ...results(first)];
    await chat(history);
    await chat([...history, assistant("text"), user("more")]);

    expect(first).toMatchObject({
      reasoning_content: "plan",
      tool_calls: [{ function: { arguments: '{"b": 1.0,  "a": 2}' } }],
    });
    expect(textOf(calls[2].prompt)).toMatch(/plan.*"b": 1\.0, {2}"a".*hm\n<\/think>\n\n {2}text {2}</s);
    expect(await finish()).toMatchObject({ rows: [{ num_turns: 3 }], trained: [0, 1, 2] });
  });

  test("when told to follow the template, a row ends only where the template drops reasoning", async () => {
    const { script, chat, calls, finish } = await startSession({ settings: { reasoningHistory: "template" } });
    const thinking = `<think>\nplan\n</think>\n\n${toolCall("bash", '{"command": "ls"}')}`;
    script(thinking, { ids: await canonical("done") });
    const history = [user("go")];
    history.push(await chat(history));
    history.push(...results(history[1]));
    history.push(await chat(history), user("next"));
    await chat(history);

    expect(textOf(calls[1].prompt)).toContain("plan");
    expect(textOf(calls[2].prompt)).not.toContain("plan");
    expect(calls[2].prompt).toEqual(await fullRender(history, TOOLS));
    const { rows, trained } = await finish();
    expect(reasons(rows)).toEqual([null, "template_rewrote_history"]);
    expect(trained).toEqual([0, 1, 2]);
  });

  test("among equal texts, the latest delivered is continued", async () => {
    const { script, chat, calls, finish } = await startSession();
    const held = gate();
    script({ text: "<think>slow</think>same", hold: held }, "<think>quick</think>same");
    const slow = chat([user("go")]);
    await expect.poll(() => calls.length).toBe(1);
    await chat([user("go")]);
    held.open();
    await slow;
    await chat([user("go"), assistant("same"), user("more")]);
    expect(textOf(calls[2].prompt)).toContain("slow");
    expect((await finish()).trained).toEqual([0, 1, 2]);
  });
});

describe("a real change branches, with its reason", () => {
  const changes = {
    "the same history": [({ history }) => [history.slice(0, 4)], "resampled"],
    "an edited reply": [({ history }) => [history.with(4, assistant("edited")).concat(user("x"))], "reply_edited"],
    "a dropped reply": [({ history }) => [history.with(4, user("that was malformed"))], "reply_dropped"],
    "an echo with a call missing": [
      ({ history, first }) => [history.with(1, { ...first, tool_calls: first.tool_calls.slice(1) })],
      "reply_edited",
    ],
    "an echo with a call added": [
      ({ history, first }) => [
        history.with(1, { ...first, tool_calls: [...first.tool_calls, { ...first.tool_calls[0], id: "x" }] }),
      ],
      "reply_edited",
    ],
    "an edited result": [({ history }) => [history.with(3, { ...history[3], content: "[cut]" })], "history_edited"],
    "our call ids after another first message": [
      ({ history }) => [history.with(0, user("summary"))],
      "new_conversation",
    ],
    "other tools": [({ history }) => [history, { tools: [] }], "tools_changed"],
    "other template arguments": [
      ({ history }) => [history, { chat_template_kwargs: { x: 1 } }],
      "template_args_changed",
    ],
  };

  test.each(Object.entries(changes))("%s", async (_, [change, reason]) => {
    const { script, chat, finish } = await startSession();
    script(`${bash("a")}\n${bash("b")}`, "second");
    const first = await chat([user("go")]);
    const history = [user("go"), first, ...results(first)];
    history.push(await chat(history));
    await chat(...change({ history, first }));
    const { rows, trained } = await finish();
    expect(reasons(rows).filter(Boolean)).toEqual([reason]);
    expect(trained).toEqual([0, 1, 2]);
  });

  test("the branch names the message that differs, and a history that we did not sample can be continued", async () => {
    const { chat, finish } = await startSession();
    const opening = [system("s"), user("u"), assistant("example"), user("first")];
    await chat(opening);
    const edited = opening.with(3, user("second"));
    await chat([...edited, await chat(edited), user("more")]);
    const { rows } = await finish();
    expect(rows).toMatchObject([
      { num_turns: 1 },
      { num_turns: 2, branch_detail: expect.stringContaining("messages[3] (user)") },
    ]);
  });
});

test("fault 7: a long reply echoed with one character changed is still trained whole, and so is the short one after it", async () => {
  const { script, chat, finish } = await startSession();
  const long = "word ".repeat(1000).trim();
  script("start", long, "short");
  const history = [user("go"), await chat([user("go")]), user("write")];
  await chat(history);
  await chat([...history, assistant(`W${long.slice(1)}`), user("again")]);
  const { rows, trained } = await finish();
  expect(reasons(rows)).toEqual([null, "reply_edited"]);
  expect(trained).toEqual([0, 1, 2]);
  expect(
    rows.map((row) => row.version_spans.length),
    "the shared turn is trained in the main row",
  ).toEqual([1, 2]);
});

test("fault 10: two sub-agents run at once beside their parent, whose row comes last", async () => {
  const { script, chat, calls, finish } = await startSession();
  const held = gate();
  script("parent one", { text: "child", hold: held }, { text: "child", hold: held }, "parent two", "a late side call");
  const first = await chat([user("main")]);
  const children = ["a", "b"].map((name) => chat([system("helper"), user(name)]));
  await expect.poll(() => calls.length).toBe(3);
  held.open();
  await Promise.all(children);
  await chat([user("main"), first, user("back")]);
  await chat([user("write a title")], { tools: undefined });

  const { rows, trained } = await finish();
  expect(rows.map((row) => row.kind)).toEqual(["branch", "branch", "branch", "main"]);
  expect(textOf(rows[3].response_ids)).toContain("parent two");
  expect(trained).toEqual([0, 1, 2, 3, 4]);
});

test("a first call with no tools is trained, but does not make the main row", async () => {
  const { script, chat, finish } = await startSession();
  script("a title", "the work");
  await chat([user("write a title")], { tools: undefined });
  await chat([user("main")]);
  const { rows, trained } = await finish();
  expect(textOf(rows[1].response_ids)).toContain("the work");
  expect(trained).toEqual([0, 1]);
});
