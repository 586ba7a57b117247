import { expect, test } from "vitest";
import { cli, exported } from "../../support/cli.js";
import { folderOf, gapTo, python } from "../../support/real-models.js";
import { scratch } from "../../support/scratch.js";

const BOUND = 0.001;
const [IMAGE, END_OF_UTTERANCE] = [49190, 49279];
const SET_UP = {
  folder: folderOf("HuggingFaceTB/SmolVLM-256M-Instruct"),
  // Two tiles and an overview for each image, of 64 ids each.
  size: { longest_edge: 1024 },
  questions: ["Describe the shape in this image.", "Describe this second image, and say how it differs."],
};

test("an image in the task and one in a later turn give one row, whose logprobs need each image in its place", async () => {
  const store = scratch();
  const delivered = await python("tests/external/images/play.py", { ...SET_UP, store });
  const audit = await cli(["audit", "--store", store]);
  expect(audit.code, audit.stdout + audit.stderr).toBe(0);

  const [{ trajectories, images }] = await exported(store);
  expect(trajectories).toHaveLength(1);
  const [row] = trajectories;
  expect(row.response_mask.join("")).toMatch(/^1+0+1+$/);
  const files = row.images.map(({ digest }) => images[digest].data);
  expect(row.images.map(({ digest }) => images[digest].media_type)).toEqual(["image/png", "image/jpeg"]);
  expect(delivered).toEqual(files);

  const scores = await python("tests/external/images/score.py", { ...SET_UP, row, files });
  console.log(scores.text);
  expect(gapTo("as exported", [row], [scores.exported]).mean).toBeLessThan(BOUND);
  expect(gapTo("images swapped", [row], [scores.swapped]).mean).toBeGreaterThan(BOUND);

  const ids = [...row.prompt_ids, ...row.response_ids];
  expect(row.images.map(({ start, end }) => ids.slice(start, end))).toEqual(scores.runs);
  expect(scores.runs.map((run) => run.filter((id) => id === IMAGE).length)).toEqual([3 * 64, 3 * 64]);
  expect(scores.runs[0]).not.toEqual(scores.runs[1]);

  // A reply's ids are as they were sampled, which need not be how its text is tokenized. All others are the processor's.
  const [first, second] = scores.prompts;
  expect(row.prompt_ids).toEqual(first);
  const afterReply = (prompt) => prompt.slice(prompt.indexOf(END_OF_UTTERANCE, first.length));
  const secondPrompt = ids.slice(0, first.length + row.response_mask.lastIndexOf(0) + 1);
  expect(afterReply(secondPrompt)).toEqual(afterReply(second));
});
