import { z } from "zod";
import { setting, text } from "../../common/setting.js";
import { EXPORT } from "./export-settings.js";

export const REPORT = {
  before: setting(
    text.optional(),
    "WHICH",
    "compare these episodes with --after: a weight version, a range such as 170..179, or a run's id or name",
  ),
  after: setting(text.optional(), "WHICH", "the other side of --before (default: search for where things changed)"),
  run: EXPORT.run,
  purpose: EXPORT.purpose,
  json: setting(z.boolean().default(false), null, "print one JSON object"),
};
