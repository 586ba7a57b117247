// A Dockerfile's syntax: its instructions, and the words and variables in them.

import { quoted } from "../../../common/escape.js";
import { tryParseJson } from "../../../common/json.js";
import { Refusal } from "./folder.js";

export const DOCKERFILE = "environment/Dockerfile";

export interface Instruction {
  readonly line: number;
  readonly name: string;
  /** With its lines joined. */
  readonly text: string;
  /** Its here-documents' lines, with those that end them. */
  readonly documents: readonly string[];
}

/** Text, and the base image's variables, whose values only the sandbox knows. */
export type Word = readonly (string | { readonly variable: string })[];
export type Variables = ReadonlyMap<string, Word>;

export const refuse = ({ line, name }: Instruction, why: string): Refusal =>
  new Refusal(DOCKERFILE, line, `${name}: ${why}. Build the image, and name it in environment.docker_image`);

const QUOTED = String.raw`"(?:[^"\\]|\\.)*"|'[^']*'`;
const WORD = new RegExp(String.raw`(?:${QUOTED}|\\.|\S)+`, "g");
const VARIABLE = String.raw`\$\{[^}]*\}|\$\w+`;
const PIECE = new RegExp(String.raw`${QUOTED}|\\.|${VARIABLE}|.`, "g");
const PIECE_IN_QUOTES = new RegExp(String.raw`\\["$\\]|${VARIABLE}|.`, "g");

export const rawWords = (text: string): string[] => text.match(WORD) ?? [];

const isSkipped = (line: string): boolean => /^\s*(#|$)/.test(line);

export function readInstructions(source: string): Instruction[] {
  const lines = source.split("\n");
  const instructions: Instruction[] = [];
  for (let at = 0; at < lines.length; at++) {
    const line = at + 1;
    let joined = lines[at] ?? "";
    if (instructions.length === 0 && /^#\s*escape\s*=\s*`/i.test(joined))
      throw refuse({ line, name: "escape", text: "", documents: [] }, "only the backslash is translated");
    if (isSkipped(joined)) continue;
    while (/\\[ \t]*$/.test(joined)) {
      do at++;
      while (at < lines.length && isSkipped(lines[at] ?? ""));
      joined = joined.replace(/\\[ \t]*$/, "") + (lines[at] ?? "");
    }
    const [, name = "", text = ""] = joined.trim().match(/^(\S*)\s*(.*)$/s) ?? [];
    const documents: string[] = [];
    const instruction = { line, name: name.toUpperCase(), text, documents };
    for (const word of /^(RUN|COPY|ADD)$/i.test(name) ? rawWords(text) : []) {
      const [, dash, , end] = word.match(/^\d*<<(-?)(["']?)([^<"']+)\2$/) ?? [];
      if (end === undefined) continue;
      const last = lines.findIndex((each, i) => i > at && (dash ? each.replace(/^\t+/, "") : each) === end);
      if (last < 0) throw refuse(instruction, `no line ends the here-document ${end}`);
      documents.push(...lines.slice(at + 1, last + 1));
      at = last;
    }
    instructions.push(instruction);
  }
  return instructions;
}

/** The arguments of an instruction that is written as a JSON list. */
export function listForm(text: string): string[] | null {
  const list = tryParseJson(text);
  return Array.isArray(list) && list.every((each) => typeof each === "string") ? list : null;
}

/** Removes the quotes, and fills in the variables that the Dockerfile has set. */
export function expand(raw: string, variables: Variables, instruction: Instruction): Word {
  const plain = (piece: string): Word => {
    if (piece.length === 1 || !/^[\\$]/.test(piece)) return [piece];
    if (piece.startsWith("\\")) return [piece.slice(1)];
    const name = piece.replace(/^\$\{?|\}$/g, "");
    if (!/^[A-Za-z_]\w*$/.test(name)) throw refuse(instruction, `${piece} is not translated`);
    return variables.get(name) ?? [{ variable: name }];
  };
  return (raw.match(PIECE) ?? []).flatMap((piece) => {
    if (piece === '"' || piece === "'") throw refuse(instruction, "a quote is not closed");
    if (piece.startsWith("'")) return [piece.slice(1, -1)];
    return piece.startsWith('"') ? (piece.slice(1, -1).match(PIECE_IN_QUOTES) ?? []).flatMap(plain) : plain(piece);
  });
}

/** For a word that must be known before there is a sandbox. */
export function literal(raw: string, variables: Variables, instruction: Instruction): string {
  const textOf = (piece: Word[number]): string => {
    if (typeof piece === "string") return piece;
    throw refuse(instruction, `$${piece.variable} is not set in the Dockerfile`);
  };
  return expand(raw, variables, instruction).map(textOf).join("");
}

function shellWord(word: Word): string {
  const at = word.findIndex((piece) => typeof piece !== "string");
  const piece = word[at];
  if (piece === undefined || typeof piece === "string") return quoted(word.join(""));
  return `${quoted(word.slice(0, at).join(""))}"\${${piece.variable}-}"${shellWord(word.slice(at + 1))}`;
}

/** One command, so that every value sees the image's own variables. */
export const exportLine = (variables: Variables): string =>
  variables.size === 0 ? ":" : `export ${[...variables].map(([name, word]) => `${name}=${shellWord(word)}`).join(" ")}`;
