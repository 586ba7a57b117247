// A damaged reply from an engine fails, or gives exactly what was sampled.
import fc from "fast-check";
import { expect, test } from "vitest";
import { fuzzing, jsonDamage } from "../../support/fuzz.js";
import { connectTo, sampleOn } from "../../support/sampling.js";
import { DOUBLES, startServer } from "../../support/servers.js";

/** Nothing could tell a plausible id or logprob from the true one, so none is put in, and only whole events move. */
const damage = jsonDamage(fc.constantFrom(null, true, "", "1", 0.5, 2 ** 40, -1e9, [], {}, [[]], [null]), false);

test.each(Object.keys(DOUBLES))("%s", async (name) => {
  const server = await startServer(name, { policy: () => "a é!" });
  const engine = await connectTo(server);
  const sound = await sampleOn(engine);
  let failures = 0;
  await fc.assert(
    fc.asyncProperty(damage, async (tamper) => {
      let sent = "";
      server.tamper = (events) => {
        if (sent) return;
        tamper(events);
        sent = JSON.stringify(events);
      };
      const result = await sampleOn(engine).catch((error) => error);
      if (result.code === "engine_failed") failures++;
      else expect(result, sent).toEqual(sound);
    }),
    fuzzing(150),
  );
  expect(failures).toBeGreaterThan(30);
});
