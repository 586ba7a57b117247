// Finds out, by trials, what shape of messages a template needs in order to show all that they say.
import type { Message } from "../turn/types.js";
import { callingReply, MARK, resultFor, said, TEXT_REPLY } from "./probes.js";

/** What most templates take. */
export const USUAL_HABITS = {
  /** Content as a list of parts, as in templates for images. */
  wantsParts: false,
  /** It refuses a reply that has no field for reasoning. */
  wantsReasoning: false,
  /** A name for reasoning besides the two that `transformers` fills in. */
  reasoningField: "",
  argumentsAsText: false,
  /** It shows a reply's calls only if its content is null, and not if that is empty. */
  wantsNullContent: false,
  /** If not, they go into the reply's content. */
  showsCalls: true,
  showsResults: true,
  /** If not, it would drop the calls for the text's sake. */
  takesTextWithCalls: true,
  /** A call that has both text and reasoning. */
  takesAllInOneReply: true,
  takesParallelCalls: true,
  /** Arguments that are not a JSON object. */
  takesAnyArguments: true,
  /** What stands for a reply that says nothing. */
  emptyReply: "" as "" | " " | readonly [{ type: "text"; text: "" }],
  takesSystem: true,
  takesTwoSystems: true,
  takesLateSystem: true,
  /** If not, it shows system text only in a user's message that is the last message. */
  keepsSystemAfterResult: true,
  takesTwoUsers: true,
  takesUserAfterResult: true,
};

export type Habits = Readonly<typeof USUAL_HABITS>;

/** Messages, the marks that their prompt must hold, and the changes to try in turn if it does not. */
type Trial = readonly [messages: Message[], marks: string[], ...changes: Partial<Habits>[]];

function trials(): Trial[] {
  const [system, user, call] = [said("system"), said("user"), callingReply({ text: MARK.assistant })];
  const otherSystem: Message = { role: "system", content: MARK.other };
  const result = resultFor(call);
  const calling = (fields: Partial<typeof call>): Message[] => [user, { ...call, ...fields }, result];
  const other = callingReply({ text: MARK.other }, "probe0001");
  const reasoningFields = ["reasoning", "thought", "tool_plan"].map((reasoningField) => ({ reasoningField }));
  return [
    [[user], [MARK.user], { wantsParts: true }],
    [[user, user], [MARK.user], { takesTwoUsers: false }],
    [[user, TEXT_REPLY, user], [MARK.assistant], { wantsReasoning: true }],
    [
      [user, { ...TEXT_REPLY, content: "" }, user],
      [],
      { emptyReply: [{ type: "text", text: "" }] },
      { emptyReply: " " },
    ],
    [
      calling({}),
      [MARK.assistant],
      { argumentsAsText: true },
      { wantsNullContent: true },
      { argumentsAsText: true, wantsNullContent: true },
      { showsResults: false },
      { showsCalls: false },
      { showsCalls: false, showsResults: false },
    ],
    [calling({}), [MARK.result], { showsResults: false }],
    [calling({ content: "Text." }), [MARK.assistant], { takesTextWithCalls: false }],
    [calling({ reasoning: MARK.reasoning }), [MARK.reasoning], ...reasoningFields],
    [calling({ content: "Text.", reasoning: "Reasoning." }), [MARK.result], { takesAllInOneReply: false }],
    [
      [...calling({ toolCalls: [...call.toolCalls, ...other.toolCalls] }), resultFor(other)],
      [MARK.assistant, MARK.other],
      { takesParallelCalls: false },
    ],
    [calling(callingReply([MARK.assistant])), [MARK.assistant], { takesAnyArguments: false }],
    [[system, user], [MARK.system], { takesSystem: false }],
    [[system, otherSystem, user], [MARK.system, MARK.other], { takesTwoSystems: false }],
    [[system, user, TEXT_REPLY, otherSystem, user], [MARK.system, MARK.other], { takesLateSystem: false }],
    [[system, ...calling({})], [MARK.system], { keepsSystemAfterResult: false }],
    [[...calling({}), user], [MARK.result], { takesUserAfterResult: false }],
  ];
}

/** A template that knows no parts can print one as it would any list. */
const PRINTED_PART = /text['"]: ['"]{2}/;

/** A change counts only if a mark is missing without it, and there with it. `render` gives null for a refusal. */
export function learnHabits(render: (messages: readonly Message[], habits: Habits) => string | null): Habits {
  let known: Habits = USUAL_HABITS;
  for (const [messages, marks, ...changes] of trials()) {
    const showsAll = (habits: Habits): boolean => {
      const prompt = render(messages, habits);
      if (prompt === null || (Array.isArray(habits.emptyReply) && PRINTED_PART.test(prompt))) return false;
      return marks.every((mark) => prompt.includes(mark));
    };
    known = [known, ...changes.map((change) => ({ ...known, ...change }))].find(showsAll) ?? known;
  }
  return known;
}
