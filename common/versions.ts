import type { Trajectory, Version } from "./api.js";

/** Names have no order, so among them the first and the last sampled stand in. One unknown span hides both ends. */
export function versionRange(
  spans: readonly { readonly version: Version | null }[],
): Pick<Trajectory, "min_version" | "max_version"> {
  const versions = spans.map(({ version }) => version);
  if (versions.includes(null)) return { min_version: null, max_version: null };
  const ordered = versions.every((version) => typeof version === "number") ? versions.sort((a, b) => a - b) : versions;
  return { min_version: ordered[0] ?? null, max_version: ordered.at(-1) ?? null };
}
