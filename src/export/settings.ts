import { z } from "zod";
import { setting, text } from "../config/setting.js";

export const EXPORT = {
  format: setting(z.enum(["jsonl"]).default("jsonl"), "FORMAT", "the output's format"),
  out: setting(text.optional(), "FILE", "where to write (default: standard output)", { path: "always" }),
  logs: setting(z.boolean().default(false), null, "add each episode's logs and its agent's result"),
};
