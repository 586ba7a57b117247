// Turns a Dockerfile of one stage into its base image, and the files and shell text that do the rest.
import { posix } from "node:path";
import { quoted } from "../../../common/escape.js";
import { TESTS_FOLDER } from "../../graders/kinds/reward-file.js";
import { isWithin, type TaskFiles } from "../../task/fields.js";
import { CONTEXT_FOLDER, contentsOf, matchSource } from "./context.js";
import {
  DOCKERFILE,
  expand,
  exportLine,
  type Instruction,
  listForm,
  literal,
  rawWords,
  refuse,
  type Word,
} from "./dockerfile.js";
import { type Entry, Refusal, type TaskFolder, toTaskFile } from "./folder.js";

/** A task's files go into its work folder, so those for COPY wait there until setup moves them out. */
export const STAGED = ".rollcage-copy";

/** Harbor replaces the image's command, and the others only describe it. */
const NO_EFFECT = new Set(["CMD", "EXPOSE", "HEALTHCHECK", "LABEL", "MAINTAINER", "STOPSIGNAL", "VOLUME"]);
const SET_BY_BUILDER = /^(TARGET|BUILD)(PLATFORM|OS|ARCH|VARIANT)$/;

/** A built image does not help with these. */
export const NEVER_HONOURED: Readonly<Record<string, string>> = {
  ENTRYPOINT: "an image's entry point is not run",
  USER: "the agent and the tests run as one ordinary user, who cannot be chosen",
};

export function checkHonoured({ name, text, line }: Instruction): void {
  const isDefault = name === "USER" ? /^(root|0)(:(root|0))?$/.test(text) : listForm(text)?.length === 0;
  if (!isDefault) throw new Refusal(DOCKERFILE, line, `${name}: ${NEVER_HONOURED[name]}`);
}

export class Build {
  image: string | null = null;
  workdir: string | null = null;
  runsCommands = false;
  readonly env = new Map<string, Word>();
  readonly files: TaskFiles = {};
  /** Shell text, in which `$staged` is where the files for COPY are. */
  readonly steps: string[] = [];
  /** The folders that it works in or copies to. */
  readonly folders: string[] = [];
  private readonly args = new Map<string, Word>();
  private argsBeforeFrom = new Map<string, Word>();
  private shell = ["/bin/sh", "-c"];

  constructor(
    private readonly folder: TaskFolder,
    private readonly context: readonly Entry[],
  ) {}

  async apply(instruction: Instruction): Promise<void> {
    const { name, text } = instruction;
    if (name === "ARG") return this.setArgs(instruction);
    if (name === "FROM") return this.from(instruction);
    if (this.image === null) throw refuse(instruction, "comes before FROM");
    if (text.startsWith("--") && !NO_EFFECT.has(name))
      throw refuse(instruction, `${text.split(/[=\s]/)[0]} is not translated`);
    if (name === "ENV") return this.setEnv(instruction);
    if (name === "WORKDIR") return this.enter(instruction);
    if (name === "COPY") return this.copy(instruction);
    if (name === "RUN") return this.run(instruction);
    const list = listForm(text);
    if (name === "SHELL" && list?.length) this.shell = list;
    else if (Object.hasOwn(NEVER_HONOURED, name)) checkHonoured(instruction);
    else if (!NO_EFFECT.has(name)) throw refuse(instruction, "is not translated");
  }

  private get variables(): Map<string, Word> {
    return new Map([...this.args, ...this.env]);
  }

  private from(instruction: Instruction): void {
    if (this.image !== null) throw refuse(instruction, "a second stage is not translated");
    const [image = ""] = rawWords(instruction.text);
    if (image.startsWith("--")) throw refuse(instruction, `${image.split("=")[0]} is not translated`);
    this.image = literal(image, this.args, instruction);
    if (this.image === "" || this.image === "scratch") throw refuse(instruction, "needs an image with a shell");
    this.argsBeforeFrom = new Map(this.args);
    this.args.clear();
  }

  private assignment(raw: string, instruction: Instruction, variables = this.variables): [string, Word | undefined] {
    const [, name, value] = raw.match(/^([A-Za-z_]\w*)(?:=(.*))?$/s) ?? [];
    if (name === undefined) throw refuse(instruction, `${raw.split("=")[0]} is not a name that a shell can set`);
    return [name, value === undefined ? undefined : expand(value, variables, instruction)];
  }

  private setArgs(instruction: Instruction): void {
    for (const raw of rawWords(instruction.text)) {
      const [name, value = this.argsBeforeFrom.get(name)] = this.assignment(raw, instruction);
      if (SET_BY_BUILDER.test(name)) throw refuse(instruction, `${name} is known only to a builder`);
      if (value) this.args.set(name, value);
    }
  }

  private setEnv(instruction: Instruction): void {
    const { text } = instruction;
    const before = this.variables;
    // In the older form, all that follows the name is one value.
    for (const raw of /^[^\s=]+=/.test(text) ? rawWords(text) : [text.replace(/\s+/, "=")]) {
      const [name, value] = this.assignment(raw, instruction, before);
      if (!value) throw refuse(instruction, `${name} has no value`);
      this.env.set(name, value);
    }
  }

  private absolute(path: string, instruction: Instruction): string {
    if (!path.startsWith("/") && this.workdir === null)
      throw refuse(instruction, `${path} is relative to the base image's own folder, which is not known`);
    return posix.resolve(this.workdir ?? "/", path);
  }

  private step({ name, line }: Instruction, script: string): void {
    this.steps.push(`(${script}) || { echo "${name} on line ${line} of the Dockerfile failed" >&2; exit 1; }`);
  }

  private enter(instruction: Instruction): void {
    this.workdir = this.absolute(literal(instruction.text, this.variables, instruction), instruction);
    this.folders.push(this.workdir);
    this.step(instruction, `mkdir -p ${quoted(this.workdir)}`);
  }

  private run(instruction: Instruction): void {
    const { text, documents } = instruction;
    const isScript = documents.length > 0 && rawWords(text).length === 1;
    if (isScript && documents[0]?.startsWith("#!")) throw refuse(instruction, "a script with #! is not translated");
    const script = (isScript ? documents.slice(0, -1) : [text, ...documents]).join("\n");
    const command = (listForm(text) ?? [...this.shell, script]).map(quoted).join(" ");
    this.runsCommands = true;
    this.step(instruction, `${exportLine(this.variables)} && cd ${quoted(this.workdir ?? "/")} && exec ${command}`);
  }

  private async copy(instruction: Instruction): Promise<void> {
    if (instruction.documents.length > 0) throw refuse(instruction, "a here-document is not translated");
    const raws = listForm(instruction.text) ?? rawWords(instruction.text);
    const patterns = raws.map((raw) => literal(raw, this.variables, instruction));
    const given = patterns.pop();
    if (given === undefined || patterns.length === 0) throw refuse(instruction, "needs a source and a destination");
    const destination = this.absolute(given, instruction);
    if (isWithin(destination, TESTS_FOLDER))
      throw refuse(instruction, `${TESTS_FOLDER} is emptied before grading, so its files belong in tests/`);

    const sources = patterns.flatMap((pattern) => {
      const matched = matchSource(this.context, pattern);
      if (matched.length === 0 && !/[*?[]/.test(pattern))
        throw new Refusal(DOCKERFILE, instruction.line, `COPY: ${CONTEXT_FOLDER}/ has no ${pattern}`);
      return matched;
    });
    const contents = sources.flatMap((source) => contentsOf(this.context, source));
    const staged = String(this.steps.length);
    for (const { path, kind, target } of contents) {
      if (kind === "link") throw refuse(instruction, `${path} is a link, which is not translated`);
      if (kind === "file")
        this.files[`${STAGED}/${staged}/${target}`] = toTaskFile(await this.folder.file(`${CONTEXT_FOLDER}/${path}`));
    }

    const isOneFile = sources.length === 1 && sources[0]?.kind === "file" && !/(^|\/)\.?$/.test(given);
    const below = contents.filter(({ kind }) => kind === "folder").map(({ target }) => posix.join(destination, target));
    const folders = isOneFile ? [posix.dirname(destination)] : [destination, ...below];
    this.folders.push(...folders);
    const from = `"$staged"/${staged}/${isOneFile ? quoted(contents[0]?.target ?? "") : "."}`;
    const copying = contents.some(({ kind }) => kind === "file") ? ` && cp -Rf ${from} ${quoted(destination)}` : "";
    this.step(instruction, `mkdir -p ${folders.map(quoted).join(" ")}${copying}`);
  }
}
