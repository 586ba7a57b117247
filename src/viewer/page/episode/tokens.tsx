import type { VNode } from "preact";
import { useMemo, useState } from "preact/hooks";
import type { TokenDetail } from "../../api.js";
import { counted, percent, precise, whole } from "../format.js";
import { Answered, Empty, Links, Notice } from "../parts/layout.js";
import { Text } from "../parts/text.js";
import { once, useAnswer } from "../use-answer.js";
import { Parting, useParting } from "./parting.js";
import { type Place, rowOf, stampOf, type TabProps } from "./place.js";
import { NoTurns, RowPicker } from "./rows.js";
import { colouringOf, versionAt } from "./token-colours.js";
import { mostSurprising, TokenMap } from "./token-map.js";
import { foldOf, imageAt, TokenText, textAt } from "./token-text.js";

const COLOURS = { mask: "Mask", logprob: "Logprob", version: "Version" };

function factsAt(row: TokenDetail, at: number): string[] {
  const image = imageAt(row, at);
  if (image) return [`#${whole(image.start)} to #${whole(image.end - 1)}`, `image ${image.digest}`];
  const logprob = row.logprobs[at] ?? 0;
  const trained = [`logprob ${precise(logprob)} (${percent(Math.exp(logprob))})`, `version ${versionAt(row, at)}`];
  return [
    `#${whole(at)}`,
    `id ${row.ids[at]}`,
    ...(row.pieces ? [`“${textAt(row, at).replaceAll("\n", "↵")}”`] : []),
    ...(at < row.promptLength ? ["prompt"] : row.mask[at] ? ["mask 1", ...trained] : ["mask 0"]),
  ];
}

function summaryOf({ ids, mask, logprobs, logprobsMode, images, hasRoutes }: TokenDetail): string[] {
  const trained = logprobs.filter((_, at) => mask[at]);
  const mean = trained.reduce((sum, each) => sum + each, 0) / trained.length;
  const mode = logprobsMode === "unknown" ? "" : ` (${logprobsMode})`;
  return [
    counted(ids.length, "token"),
    `${whole(trained.length)} trained`,
    `mean logprob ${precise(mean)}${mode}`,
    ...(images.length > 0 ? [counted(images.length, "image")] : []),
    ...(hasRoutes ? ["with routed experts"] : []),
  ];
}

function Row({ row, place }: { row: TokenDetail; place: Place }): VNode {
  const { colour = "mask" } = place.params;
  const colouring = useMemo(() => colouringOf(row, colour), [row, colour]);
  const summary = useMemo(() => summaryOf(row), [row]);
  const [pointed, setPointed] = useState<number | null>(null);
  const [sought, setSought] = useState<{ at: number } | null>(null);
  const [first, setFirst] = useState(() => foldOf(row));
  function seek(picked: number | null): void {
    const at = picked === null ? null : (imageAt(row, picked)?.start ?? picked);
    if (at !== null && at < first) setFirst(0);
    setSought(at === null ? null : { at });
    setPointed(at);
  }
  const parting = useParting(row, seek);
  return (
    <>
      {row.notice && <Notice>{row.notice}</Notice>}
      <div class="token-bar">
        <div class="bar">
          <Links
            kind="segments"
            label="Colour by"
            current={colour}
            choices={COLOURS}
            hrefOf={(next) => place.with({ colour: next })}
          />
          <ul class="legend">
            {[["context", ""] as const, ...colouring.legend].map(([label, background]) => (
              <li key={label}>
                <span class="swatch" style={{ background }} />
                <Text>{label}</Text>
              </li>
            ))}
          </ul>
          <button type="button" class="button last" onClick={() => seek(mostSurprising(row, 0, row.ids.length))}>
            Least likely
          </button>
        </div>
        <TokenMap row={row} colouring={colouring} parting={parting} onPick={seek} />
        <p class="mono muted">{summary.join(" · ")}</p>
        <Parting row={row} parting={parting} />
        <output class="mono">
          <Text>
            {pointed === null ? "Point at a token for its id, logprob and version." : factsAt(row, pointed).join(" · ")}
          </Text>
        </output>
      </div>
      <TokenText
        row={row}
        colouring={colouring}
        parting={parting}
        sought={sought}
        first={first}
        onUnfold={() => setFirst(0)}
        onPoint={setPointed}
      />
    </>
  );
}

const AskedRow = ({ episode, place, row }: TabProps & { row: number }): VNode => (
  <Answered asked={useAnswer("tokens", { id: episode.id, row }, { againMs: once, stamp: stampOf(episode) })}>
    {(answer) => <Row row={answer} place={place} />}
  </Answered>
);

export function Tokens(props: TabProps): VNode {
  const row = rowOf(props);
  if (!props.episode.hasTokens) return <Empty>A hosted API answered this episode, and it shows no tokens.</Empty>;
  if (row === -1) return <NoTurns {...props} />;
  return (
    <>
      <RowPicker {...props} row={row} />
      <AskedRow key={row} {...props} row={row} />
    </>
  );
}
