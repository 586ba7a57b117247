import { execFileSync } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";

const tracked = (...patterns) =>
  execFileSync("git", ["ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", ...patterns], {
    encoding: "utf8",
  })
    .split("\0")
    .filter((path) => existsSync(path));

const prose = (path) => readFileSync(path, "utf8").replace(/^ *```.*?^ *```/gms, "");

/** As GitHub makes them: a repeated heading gets -1, -2 and so on. */
function anchorsOf(path) {
  const names = [...prose(path).matchAll(/^#+ (.*)/gm)].map(([, heading]) =>
    heading
      .replace(/\]\([^)]*\)/g, "")
      .toLowerCase()
      .replace(/[^\p{L}\p{N}_ -]/gu, "")
      .replaceAll(" ", "-"),
  );
  return names.map((name, at) => {
    const earlier = names.slice(0, at).filter((other) => other === name).length;
    return earlier === 0 ? name : `${name}-${earlier}`;
  });
}

const leadsSomewhere = (path, anchor) =>
  existsSync(path) && (!anchor || !path.endsWith(".md") || anchorsOf(path).includes(anchor));

test("every link in the manual leads to a file, and to a heading that the file has", () => {
  const links = tracked("README.md", "CHANGELOG.md", "docs/*.md", "python/*.md").flatMap((page) =>
    [
      ...prose(page)
        .replace(/`[^`\n]*`/g, "")
        .matchAll(/\]\((?![a-z]+:)([^)#]*)#?([^)]*)\)/g),
    ].map(([link, path, anchor]) => ({ page, link, path: path ? join(dirname(page), path) : page, anchor })),
  );
  expect(links.length).toBeGreaterThan(300);
  const broken = links.filter(({ path, anchor }) => !leadsSomewhere(path, anchor));
  expect(broken.map(({ page, link }) => `${page}: ${link}`)).toEqual([]);
});

test("every page that a message or a comment names exists", () => {
  const mentions = tracked("common", "gateway", "runner", "src", "python/src", "configs", "presets/*.yaml").flatMap(
    (file) =>
      [...readFileSync(file, "utf8").matchAll(/(?<![\w/])(docs\/[\w/-]+\.md)(?:#([\w-]+))?/g)].map(
        ([, path, anchor]) => ({ file, path, anchor }),
      ),
  );
  expect(mentions.length).toBeGreaterThan(0);
  expect(mentions.filter(({ path, anchor }) => !leadsSomewhere(path, anchor))).toEqual([]);
});
