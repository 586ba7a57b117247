// Tools that Anthropic defines and the client runs. Its own models know them by heart, so a request has only their names.
import type { Json } from "../wire.js";
import type { Tool } from "./schema.js";

export interface Definition {
  readonly description: string;
  readonly parameters: Json;
}

export const field = (type: string, description: string, more?: Json): Json => ({ type, description, ...more });

export const takes = (properties: Json, required: readonly string[] = []): Json => ({
  type: "object",
  properties,
  required,
});

const BASH: Definition = {
  description:
    "Runs a command in a bash session and returns its output. The session lasts, so the working directory and " +
    "variables carry over to the next call. Nothing can answer a prompt, so avoid interactive programs.",
  parameters: takes({
    command: field("string", "The command. Required, unless restart is true."),
    restart: field("boolean", "True replaces the session with a new one."),
  }),
};

const fileFields = (commands: readonly string[], insertedText: "new_str" | "insert_text"): Json => ({
  command: field("string", "What to do.", { enum: commands }),
  path: field("string", "The absolute path of the file or directory."),
  view_range: field("array", "For view, optional: the first and last line, from 1. A last line of -1 is the end.", {
    items: { type: "integer" },
  }),
  file_text: field("string", "For create: the file's whole text."),
  old_str: field("string", "For str_replace: the text to replace. It must occur exactly once, whitespace included."),
  new_str: field(
    "string",
    `For str_replace: the text to put in its place.${insertedText === "new_str" ? " For insert: the text to add." : ""}`,
  ),
  insert_line: field("integer", "For insert: the line that the text goes after. 0 is the top of the file."),
  ...(insertedText === "insert_text" && { insert_text: field("string", "For insert: the text to add.") }),
});

const FILE_COMMANDS = ["view", "create", "str_replace", "insert"];
const FILE_HELP =
  "view shows a file's numbered lines, or lists a directory. create writes a file. str_replace changes one passage. " +
  "insert adds text after a line.";

const editor =
  (hasUndo: boolean, insertedText: "new_str" | "insert_text") =>
  ({ max_characters: limit }: Tool): Definition => ({
    description:
      `Reads and edits text files. ${FILE_HELP}${hasUndo ? " undo_edit takes back a file's latest edit." : ""}` +
      (limit ? ` view shows at most ${limit} characters.` : ""),
    parameters: takes(fileFields([...FILE_COMMANDS, ...(hasUndo ? ["undo_edit"] : [])], insertedText), [
      "command",
      "path",
    ]),
  });

const MEMORY: Definition = {
  description:
    "Keeps notes that outlast this conversation, as files under /memories. Look there before you start on a task, " +
    `and write down what you would need to carry on. ${FILE_HELP} delete removes a file or directory, and rename ` +
    "moves one. Every command but rename needs path.",
  parameters: takes(
    {
      ...fileFields([...FILE_COMMANDS, "delete", "rename"], "insert_text"),
      old_path: field("string", "For rename: the path that it has."),
      new_path: field("string", "For rename: the path that it gets."),
    },
    ["command"],
  ),
};

const wait = ({ max_wait_seconds: limit }: Tool): Definition => ({
  description:
    "Waits until a call that is still running has a new result. Use it when nothing else is left to do." +
    (limit ? ` A wait lasts at most ${limit} seconds.` : ""),
  parameters: takes({ timeout_seconds: field("number", "Stop waiting after this long.") }),
});

/** By `type`. The computer tools are not here: they work by screenshots, which the model is not shown. */
export const CLIENT_TOOLS = new Map<string, (tool: Tool) => Definition>([
  ["bash_20241022", () => BASH],
  ["bash_20250124", () => BASH],
  ["text_editor_20241022", editor(true, "new_str")],
  ["text_editor_20250124", editor(true, "new_str")],
  ["text_editor_20250429", editor(false, "new_str")],
  ["text_editor_20250728", editor(false, "insert_text")],
  ["memory_20250818", () => MEMORY],
  ["wait_20261101", wait],
]);
