import type { VNode } from "preact";
import { useEffect, useRef } from "preact/hooks";
import { imageName } from "../../../../gateway/turn/images.js";
import type { AssistantMessage, ToolCall } from "../../../../gateway/turn/types.js";
import type { TranscriptDetail, TurnNode } from "../../api.js";
import { shownArguments } from "../../arguments.js";
import { counted } from "../format.js";
import { Answered } from "../parts/layout.js";
import { Tag } from "../parts/marks.js";
import { Json, LongText, Text } from "../parts/text.js";
import { queryOf } from "../route.js";
import { once, useAnswer } from "../use-answer.js";
import { rowOf, stampOf, type TabProps } from "./place.js";
import { NoTurns, RowPicker } from "./rows.js";
import { TurnTags } from "./tree.js";

const Call = ({ call }: { call: ToolCall }): VNode => (
  <div class="call">
    {shownArguments(call.arguments).map(([name, text], at) => (
      <div key={name}>
        <div class="mono muted">
          {at === 0 && (
            <strong>
              <Text>{call.name}</Text>{" "}
            </strong>
          )}
          <Text>{name}</Text>
        </div>
        <LongText text={text} />
      </div>
    ))}
  </div>
);

const Reply = ({ message: { reasoning, content, toolCalls } }: { message: AssistantMessage }): VNode => (
  <>
    {reasoning && (
      <details class="reasoning" open>
        <summary>Reasoning</summary>
        <LongText text={reasoning} prose />
      </details>
    )}
    {content && <LongText text={content} prose />}
    {toolCalls.map((call) => (
      <Call key={call.id} call={call} />
    ))}
  </>
);

function Picture({ episodeId, digest }: { episodeId: string; digest: string }): VNode {
  const url = `api/image${queryOf({ id: episodeId, digest })}`;
  return (
    <a class="picture" href={url} target="_blank" rel="noreferrer">
      <img src={url} alt={imageName(digest)} title={imageName(digest)} loading="lazy" />
    </a>
  );
}

interface EntryProps {
  readonly episodeId: string;
  readonly entry: TranscriptDetail["entries"][number];
  readonly turn: TurnNode | undefined;
  readonly isSought: boolean;
}

function Entry({ episodeId, entry: { message, trained }, turn, isSought }: EntryProps): VNode {
  const element = useRef<HTMLElement>(null);
  useEffect(() => {
    if (isSought) element.current?.scrollIntoView({ block: "center" });
  }, [isSought]);
  return (
    <article ref={element} class={`message ${message.role}${trained ? " trained" : ""}`} aria-current={isSought}>
      <header class="bar">
        <h3>{message.role}</h3>
        {turn && <span class="muted">turn {turn.index}</span>}
        {message.role === "assistant" && !trained && <Tag>context only</Tag>}
        {turn && <TurnTags turn={turn} />}
      </header>
      {message.role === "assistant" ? (
        <Reply message={message} />
      ) : (
        message.parts.map((part, at) =>
          typeof part === "string" ? (
            <LongText key={at} text={part} prose={message.role !== "tool"} />
          ) : (
            <Picture key={at} episodeId={episodeId} digest={part.digest} />
          ),
        )
      )}
    </article>
  );
}

function Messages({ episode, row, turn }: Pick<TabProps, "episode"> & { row: number | null; turn?: string }): VNode {
  const query = { id: episode.id, ...(row === null ? { turn } : { row }) };
  return (
    <Answered asked={useAnswer("transcript", query, { againMs: once, stamp: stampOf(episode) })}>
      {({ tools, entries }) => (
        <>
          {tools.length > 0 && (
            <details class="message">
              <summary>{counted(tools.length, "tool")} offered</summary>
              <Json value={tools} />
            </details>
          )}
          {entries.map((entry, at) => (
            <Entry
              key={at}
              episodeId={episode.id}
              entry={entry}
              turn={episode.tree?.[entry.turn ?? -1]}
              isSought={`${entry.turn}` === turn}
            />
          ))}
        </>
      )}
    </Answered>
  );
}

export function Transcript(props: TabProps): VNode {
  const { episode, place } = props;
  const { turn } = place.params;
  const row = turn !== undefined && place.params.row === undefined ? null : rowOf(props);
  if (episode.tree === null || row === -1) return <NoTurns {...props} />;
  return (
    <>
      <RowPicker {...props} row={row} />
      <Messages episode={episode} row={row} turn={turn} />
    </>
  );
}
