import { readdirSync, readFileSync } from "node:fs";
import { getPriority } from "node:os";
import { join } from "node:path";
import { expect, test } from "vitest";
import { cli, eventually } from "../../support/cli.js";
import { ADMIN_KEY, admin, post } from "../../support/gateway.js";
import { startService } from "../../support/rollouts.js";
import { scratch } from "../../support/scratch.js";
import { startRunner } from "../../support/stores.js";
import { startView, viewerAt } from "../../support/viewer.js";

const NO_KEY = { env: { ROLLCAGE_ADMIN_KEY: "" } };

test("view on loopback wants the key in its link, or the admin key", async () => {
  const { store } = startRunner();
  const [keyless, keyed] = [await startView([store], [], NO_KEY), await startView([store])];
  const statusWith = async ({ url }, key) =>
    (await viewerAt(url, key ? { authorization: `Bearer ${key}` } : {}).request("runs")).status;
  for (const server of [keyless, keyed]) {
    expect(await statusWith(server, null)).toBe(401);
    expect(await statusWith(server, "undefined")).toBe(401);
    expect(await statusWith(server, server.key)).toBe(200);
    expect(server.printed.stderr).not.toContain(ADMIN_KEY);
  }
  expect(await statusWith(keyless, keyed.key)).toBe(401);
  expect([await statusWith(keyless, ADMIN_KEY), await statusWith(keyed, ADMIN_KEY)]).toEqual([401, 200]);
  expect((await post(`${keyless.url}/view/api/pass`, "", admin)).status).toBe(401);
});

test("view refuses bad input with its cause", async () => {
  const { store } = startRunner();
  const refusals = [
    [["--store", scratch()], /is not a Rollcage store/],
    [["--store", scratch({ "ledger.db": "not a database, though long enough to pass for one" })], /cannot open/],
    [["--store", store, "--model", "nowhere"], /--model: nowhere is neither/],
  ];
  for (const [flags, cause] of refusals)
    expect(await cli(["view", "--port", "0", ...flags], NO_KEY)).toMatchObject({
      code: 2,
      stderr: expect.stringMatching(cause),
    });
});

test("view serves only its own files, under a strict policy, and changes no database", async () => {
  const { store, ledger } = startRunner();
  ledger.close();
  const before = readFileSync(join(store, "ledger.db"));
  const { url, child, ended } = await startView([store], [], NO_KEY);
  const page = await fetch(url);
  expect(page.url).toBe(`${url}/view/`);
  expect(page.headers.get("content-security-policy")).toMatch(
    /^default-src 'none'; script-src 'self'; style-src 'self';/,
  );
  const files = [...(await page.text()).matchAll(/(?:src|href)="([^"]+)"/g)].map(([, file]) => file);
  expect(files.sort()).toEqual(["./icon.svg", "./page.css", "./page.js"]);
  for (const file of files) expect((await fetch(new URL(file, page.url))).status).toBe(200);
  expect((await fetch(`${url}/view/..%2fsidecar.cjs`)).status).toBe(404);
  child.kill("SIGINT");
  expect((await ended).code).toBe(0);
  expect(readFileSync(join(store, "ledger.db"))).toEqual(before);
  expect(readdirSync(store)).not.toContain("admin.key");
});

test("serve wants the key, and gives a browser a pass that opens nothing else", async () => {
  const service = await startService(["--log-level", "debug"]);
  const { url } = service;
  await service.submit("g");
  await service.wait("g");
  const { pid } = service.child;
  const lowered = () =>
    readdirSync(`/proc/${pid}/task`).filter((id) => getPriority(Number(id)) > getPriority(pid)).length;
  const before = lowered();
  for (const topic of ["runs", "run", "episodes", "groups", "episode", "transcript", "tokens", "outputs"])
    expect((await viewerAt(url).request(topic)).status).toBe(401);
  expect((await post(`${url}/view/api/pass`, "", { authorization: "Bearer wrong" })).status).toBe(401);

  const granted = (await post(`${url}/view/api/pass`, "", admin)).headers.get("set-cookie");
  const [, cookie, pass] = granted.match(/^(\w+=(\w+)); HttpOnly; SameSite=Strict$/);
  for (const headers of [admin, { cookie }])
    await eventually(async () =>
      expect((await viewerAt(url, headers).ask("episodes")).lines).toMatchObject([{ task: "t", reward: 1 }]),
    );
  expect((await viewerAt(url, { cookie: `${cookie}0` }).request("runs")).status).toBe(401);
  expect((await post(`${url}/weights/pause`, {}, { cookie, authorization: `Bearer ${pass}` })).status).toBe(401);

  expect([getPriority(pid), lowered() - before]).toEqual([getPriority(), 1]);

  const { code, stderr } = await service.stop("SIGINT");
  expect([code, stderr]).toEqual([0, expect.stringContaining(`The viewer is at ${url}/view/`)]);
  expect(granted + stderr).not.toContain(ADMIN_KEY);
});
