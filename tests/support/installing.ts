// What it takes to install the packages as a user would, outside the checkout.
import { execFileSync } from "node:child_process";
import { cpSync, existsSync } from "node:fs";
import { delimiter, join } from "node:path";

/** The user's own settings, such as a mirror, stay. What `npm run` added does not, nor any program of the checkout's. */
export function environment(nodeHome) {
  const inherited = Object.entries(process.env).filter(
    ([name]) => !/^(npm_(?!config_(registry|cafile|userconfig|cache)$)|NODE(_ENV|_PATH)?$|INIT_CWD$|VITEST)/.test(name),
  );
  const path = process.env.PATH.split(delimiter).filter((folder) => !/node_modules|node-gyp-bin/.test(folder));
  return {
    ...Object.fromEntries(inherited),
    PATH: [...(nodeHome ? [join(nodeHome, "bin")] : []), ...path].join(delimiter),
    // Where SQLite must be compiled, this takes it from minutes to seconds, with the headers of the Node under test.
    ...(nodeHome && { npm_config_nodedir: nodeHome, CFLAGS: "-O0", CXXFLAGS: "-O0" }),
  };
}

/** Makes a repository whose one commit is the working tree, so that an install from git tests what is not committed too. */
export function commitWorkingTree(repository) {
  const git = (cwd, ...args) => execFileSync("git", args, { cwd, encoding: "utf8" });
  const files = git(".", "ls-files", "-z", "--cached", "--others", "--exclude-standard").split("\0");
  for (const file of files.filter((each) => existsSync(each))) cpSync(file, join(repository, file));
  git(repository, "init", "--quiet");
  git(repository, "add", "--all");
  git(repository, "-c", "user.name=test", "-c", "user.email=test@example.invalid", "commit", "-qm", "Test");
}
