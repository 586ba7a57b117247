import { createServer } from "node:http";
import { describe, expect, test } from "vitest";
import { cli } from "../../support/cli.js";
import { listen } from "../../support/engine.js";
import { writeModel } from "../../support/model.js";
import { scratch } from "../../support/scratch.js";

describe.each([
  ["ROLLCAGE_ENGINE_KEY", (url) => ["--model", writeModel(), "--engine", url]],
  ["ROLLCAGE_ENGINE_KEY", (url) => ["--model", "big", "--engine", url, "--engine-kind", "openai"]],
  ["HF_TOKEN", () => ["--model", "some/model"]],
])("%s (%#)", (variable, flags) => {
  async function checkWith(key) {
    const heard = new Set();
    const url = await listen(
      createServer((request, response) => {
        heard.add(request.headers.authorization);
        response.writeHead(401).end();
      }),
    );
    const env = { [variable]: key, HF_ENDPOINT: url, ROLLCAGE_CACHE: scratch() };
    const { stdout, stderr } = await cli(["check", ...flags(url)], { env });
    return { heard: [...heard], printed: stdout + stderr };
  }

  test("is sent without the whitespace around it", async () => {
    expect((await checkWith(" open-sesame\r\n")).heard).toEqual(["Bearer open-sesame"]);
  });

  test("is refused by name, and never shown, if no header can hold it", async () => {
    const { heard, printed } = await checkWith("open\nsesame");
    expect([heard, printed]).toEqual([[], expect.stringContaining(`${variable} must be printable ASCII`)]);
    expect(printed).not.toContain("sesame");
  });
});
