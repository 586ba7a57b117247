import { expect, test } from "vitest";
import { readTask } from "../../../runner/loaders/read-task.js";
import { groupIdOf } from "../../../runner/task/episodes.js";

const read = (value, mapping = {}, delimiter = undefined) => readTask({ value, delimiter }, mapping).task;
const ROW = { problem: "What is 6 x 7?", solution: "It is \\boxed{42}.", answer: "42" };

test("a question's labels become its metadata, which changes no id", () => {
  const task = read({ ...ROW, Subject: "Algebra", level: 2, tags: '["a", "b"]', source: null, explanation: "42" });
  expect(task.metadata).toEqual({ subject: "Algebra", level: 2, tags: ["a", "b"] });
  expect(read(ROW).metadata).toBeUndefined();
  expect(groupIdOf("run", task)).toBe(groupIdOf("run", read(ROW)));
});

test("it never holds what the task is graded by", () => {
  const metadata = { team: "x", ground_truth: 42, Final_Answer: "42", board: { rows: [42] }, log: "4".repeat(201) };
  for (const cell of [metadata, JSON.stringify(metadata)])
    expect(read({ ...ROW, metadata: cell }).metadata).toEqual({ team: "x" });
  const others = { gt: "42", final: "42", flag: "CTF{x}", api_key: "k", id: 2 ** 60, keywords: "sums" };
  expect(read({ ...ROW, metadata: others }).metadata).toEqual({ keywords: "sums" });
  const sorting = { question: "Which kind?", category: "7", level: 1, metadata: { kind: "7" } };
  expect(read(sorting, { answer_column: "category" }).metadata).toEqual({ level: 1, kind: "7" });
  expect(read(sorting, { answer_column: "metadata.kind" }).metadata).toEqual({ level: 1, category: "7" });
});
