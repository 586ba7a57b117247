import { spawnSync } from "node:child_process";
import { findProgram } from "../../common/files.js";

/** A container often has no such device, and some hosts keep it for root. */
export function requireNetwork(skip) {
  const canOpenTun = spawnSync("sh", ["-c", "test -c /dev/net/tun && : <>/dev/net/tun"]).status === 0;
  if (!canOpenTun || !findProgram("slirp4netns"))
    skip("a sandbox's network needs slirp4netns and access to /dev/net/tun");
}
