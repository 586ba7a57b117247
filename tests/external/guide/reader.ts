// Follows a page of the guide as its reader would. docs/testing.md says how a page marks its blocks.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { text } from "node:stream/consumers";
import { expect } from "vitest";
import { anyOf } from "../../../gateway/model/tokenizer.js";

const EPISODE_ID = /\b[0-9a-f]{20}-\d+/;
const NUMBER = /[-+]?\b\d+(?:\.\d+)?/g;

const GAPS = new Map([
  ["...\n", "(?:.*\n)*?"],
  ["...", ".*"],
  ["", ""],
]);

/** Each fenced block, with the paragraph before it. */
function blocksOf(page) {
  const markdown = readFileSync(join("docs/guide", page), "utf8");
  return [...markdown.matchAll(/(.*?)^(`{3,})(\w+)\n(.*?)^\2$/gms)].map(([, before, , language, body]) => ({
    lead: before.trim().split("\n\n").at(-1).replace(/\s+/g, " "),
    language,
    body,
  }));
}

/** The page's lines must be printed whole and in order, with others between them only at a `...`. */
function expectPrinted(printed, shown, numbersVary) {
  const plain = (output) => {
    const lines = output.replace(new RegExp(EPISODE_ID, "g"), "ID").replace(/ +/g, " ").replace(/ $/gm, "");
    return numbersVary ? lines.replace(NUMBER, "N") : lines;
  };
  const pattern = plain(shown)
    .split(/(^\.\.\.\n|\.\.\.)/m)
    .map((part) => GAPS.get(part) ?? anyOf([part]));
  expect(plain(printed)).toMatch(new RegExp(`^${pattern.join("")}`, "m"));
}

/** `clone` is the reader's copy of the repository. Gives how many outputs it has compared with the page. */
export async function follow(page, { folder, env, clone }) {
  let [printed, compared] = ["", 0];
  for (const { lead, language, body } of blocksOf(page)) {
    const file = lead.match(/Save (?:this|it) as `([^`]+)`:$/)?.[1];
    if (file) {
      mkdirSync(dirname(join(folder, file)), { recursive: true });
      writeFileSync(join(folder, file), body);
    } else if (language === "text") {
      expectPrinted(printed, body, lead.includes("like this"));
      compared++;
    } else if (language === "sh" && !lead.startsWith("<!-- not run")) {
      const script = body.replaceAll("/path/to/rollcage", clone).replace("EPISODE_ID", printed.match(EPISODE_ID)?.[0]);
      const options = { cwd: folder, env, stdio: ["ignore", "pipe", "pipe"] };
      const shell = spawn("bash", ["-e", "-o", "pipefail", "-c", script], options);
      const [stdout, stderr, [status]] = await Promise.all([
        text(shell.stdout),
        text(shell.stderr),
        once(shell, "close"),
      ]);
      printed = stdout;
      console.log(`$ ${script}${stdout}`);
      expect(status, stderr).toBe(Number(lead.match(/^<!-- exit status (\d+)/)?.[1] ?? 0));
    }
  }
  return compared;
}
