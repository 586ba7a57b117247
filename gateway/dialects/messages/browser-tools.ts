// Anthropic's browser toolset, which the client runs. The members that work only by screenshots or pixels are left out.
import type { Json } from "../wire.js";
import { type Definition, field, takes } from "./client-tools.js";

export const BROWSER_TOOLSET = "browser_toolset_20260801";

/** A request must enable these. */
export const OFF_BY_DEFAULT = ["file_upload", "javascript_exec", "read_console", "read_network"];

const text = (description: string): Json => field("string", description);
const texts = (description: string): Json => field("array", description, { items: { type: "string" } });
const seconds = field("number", "In seconds, up to 30.");
const target = takes(
  { type: { type: "string", enum: ["ref"] }, ref: text("An element's reference, from read_page or find.") },
  ["type", "ref"],
);

const inTab = (description: string, required: Json = {}, optional: Json = {}): Definition => ({
  description,
  parameters: takes({ ...required, ...optional, tab_id: text("By default, the active tab.") }, Object.keys(required)),
});
const click = (description: string): Definition =>
  inTab(description, { target }, { modifiers: text("Keys to hold meanwhile, such as ctrl+shift.") });
const ofTab = (description: string): Definition => ({
  description,
  parameters: takes({ tab_id: text("From list_tabs.") }, ["tab_id"]),
});

export const BROWSER_TOOLS: Readonly<Record<string, Definition>> = {
  navigate: inTab("Loads a page.", { url: text("An address, or one of back, forward and reload.") }),
  get_page_text: inTab("Gives the page's text."),
  read_page: inTab(
    "Gives the page's accessibility tree, with a reference for each element.",
    {},
    {
      filter: field("string", "all adds what is out of view; interactive keeps only controls.", {
        enum: ["all", "interactive"],
      }),
      ref: text("Read only below this element."),
      depth: field("integer", "How many levels to read."),
    },
  ),
  find: inTab("Gives references to the elements that fit a description.", { query: text("In plain words.") }),
  left_click: click("Clicks an element."),
  right_click: click("Clicks an element with the right button."),
  middle_click: click("Clicks an element with the middle button."),
  double_click: click("Clicks an element twice."),
  triple_click: click("Clicks an element three times."),
  hover: inTab("Rests the pointer on an element.", { target }),
  scroll_to: inTab("Brings an element into view.", { target }),
  form_input: inTab("Fills in a form's field.", {
    target,
    value: { anyOf: [{ type: "string" }, { type: "number" }, { type: "boolean" }] },
  }),
  type: inTab("Types into the element that has the focus.", { text: text("What to type.") }),
  key: inTab(
    "Presses keys.",
    { text: text("Such as Return or ctrl+a. Spaces separate one press from the next.") },
    { repeat: field("integer", "How many times.") },
  ),
  hold_key: inTab("Keeps a key pressed for a while.", { text: text("The key."), duration: seconds }),
  wait: inTab("Lets time pass.", { duration: seconds }),
  file_upload: inTab(
    "Gives files to a file field. It needs paths or document_ids.",
    { target },
    { paths: texts("Files on the browser's machine."), document_ids: texts("Files that were provided for this.") },
  ),
  javascript_exec: inTab("Evaluates JavaScript in the page.", { text: text("Its last expression is the result.") }),
  read_console: inTab("Gives what is new in the page's console."),
  read_network: inTab("Gives the requests that the page has made since the last look."),
  new_tab: { description: "Opens a blank tab.", parameters: takes({}) },
  list_tabs: { description: "Lists the tabs.", parameters: takes({}) },
  switch_tab: ofTab("Makes a tab the active one."),
  close_tab: ofTab("Closes a tab."),
};
