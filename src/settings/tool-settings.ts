import { listOf, setting, text } from "../../common/setting.js";

export const TOOL_SETTINGS = {
  tool: setting(
    listOf(text),
    "NAME",
    "a tool for tasks that name none: bash, editor, python, finish, search or fetch; can be repeated",
    { list: true },
  ),
  search: setting(
    text.optional(),
    "URL_OR_PATH",
    "what the search tool searches: a SearXNG server, or a local corpus",
    {
      path: "if-present",
    },
  ),
  fetch_allow: setting(
    listOf(text),
    "HOST",
    "what the fetch tool can reach: a host, *.domain, *, an address or a range, with or without :port; can be repeated",
    { list: true },
  ),
};
