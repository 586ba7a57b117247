// Figures as text.
import { rewardText } from "../../report/format.js";

type Figure = number | null | undefined;

export const NONE = "–";

const formatter = (options: Intl.NumberFormatOptions): ((value: Figure) => string) => {
  const { format } = new Intl.NumberFormat("en", options);
  return (value) => (value === null || value === undefined ? NONE : format(value));
};

export const whole = formatter({ maximumFractionDigits: 0 });
export const decimal = formatter({ minimumFractionDigits: 2, maximumFractionDigits: 2 });
export const rough = formatter({ maximumSignificantDigits: 2 });
export const precise = formatter({ maximumSignificantDigits: 4 });
export const percent = formatter({ style: "percent", maximumFractionDigits: 1 });

/** A reward or a pass@k, with the digits that `rollcage report` gives. */
export const score = (value: Figure): string => (value === null || value === undefined ? NONE : rewardText(value));

export const counted = (count: number, noun: string): string => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;

export function duration(ms: Figure): string {
  if (ms === null || ms === undefined) return NONE;
  if (ms < 1000) return `${whole(ms)} ms`;
  return ms < 120_000 ? `${(ms / 1000).toFixed(1)} s` : `${(ms / 60_000).toFixed(1)} min`;
}

export const moment = new Intl.DateTimeFormat("en", {
  month: "short",
  day: "numeric",
  hour: "2-digit",
  minute: "2-digit",
  second: "2-digit",
  hourCycle: "h23",
}).format;
