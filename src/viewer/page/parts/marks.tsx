// Small signs of how an episode went.
import type { VNode } from "preact";
import type { EpisodeLine } from "../../api.js";
import { outcomeColour } from "../colours.js";
import { score } from "../format.js";
import { Text, visible } from "./text.js";

export const Outcome = ({ outcome }: { outcome: string }): VNode => (
  <span class="outcome">
    <span class="dot" style={{ background: outcomeColour(outcome) }} />
    <Text>{outcome}</Text>
  </span>
);

export const Tag = ({ children, tone = "" }: { children: string; tone?: "" | "warn" | "accent" }): VNode => (
  <span class={`tag ${tone}`}>
    <Text>{children}</Text>
  </span>
);

export const Purpose = ({ purpose }: { purpose: string | undefined }): VNode | null =>
  purpose === "eval" ? <Tag tone="accent">evaluation</Tag> : null;

interface RewardsProps {
  readonly episodes: readonly EpisodeLine[];
  readonly current?: string;
  readonly hrefOf: (id: string) => string;
}

function toneOf({ reward, failed }: EpisodeLine): string {
  if (reward === null) return failed ? "failed" : "";
  return reward > 0 ? "gain" : "";
}

/** A group at a glance, with a link for each episode. */
export const Rewards = ({ episodes, current, hrefOf }: RewardsProps): VNode => (
  <span class="rewards">
    {episodes.map((each) => (
      <a
        key={each.id}
        href={hrefOf(each.id)}
        class={toneOf(each)}
        title={visible(`${each.name}: ${each.outcome}${each.replaced ? ", replaced" : ""}`)}
        aria-current={each.id === current ? "page" : undefined}
      >
        {each.outcome === "running" ? "…" : score(each.reward)}
      </a>
    ))}
  </span>
);
