import type { ComponentChildren, VNode } from "preact";
import { LongText, Text } from "../parts/text.js";
import { LOGS } from "./outputs.js";
import type { TabProps } from "./place.js";

const FIRST_CHARS = 600;

const Part = ({ label, children }: { label: ComponentChildren; children: ComponentChildren }): VNode => (
  <div>
    <dt>{label}</dt>
    <dd>{children}</dd>
  </div>
);

/** Why the episode ended as it did, and what its grader said. */
export function Cause({ episode: { cause }, place }: TabProps): VNode | null {
  if (!cause) return null;
  const { meaning, detail, verdict, hasPassed, log } = cause;
  return (
    <section class={hasPassed ? "card cause" : "card cause failed"}>
      <dl class="fields">
        <Part label={hasPassed ? "Outcome" : "Cause"}>
          {meaning && <Text>{meaning}</Text>}
          {detail && <LongText text={detail} chars={FIRST_CHARS} />}
        </Part>
        {verdict && (
          <Part label="Grader's verdict">
            <LongText text={verdict} chars={FIRST_CHARS} prose />
          </Part>
        )}
        {log && (
          <Part label={<a href={place.with({ tab: "logs", turn: null })}>End of {LOGS[log.stage].toLowerCase()}</a>}>
            <LongText text={log.text} />
          </Part>
        )}
      </dl>
    </section>
  );
}
