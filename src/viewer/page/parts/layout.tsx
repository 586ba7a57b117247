// The boxes that every view is made of.
import type { ComponentChildren, VNode } from "preact";
import type { Asked } from "../use-answer.js";
import { Text } from "./text.js";

interface Titled {
  readonly title: string;
  readonly note?: string;
  readonly children: ComponentChildren;
}

export const Card = ({ title, note, children }: Titled): VNode => (
  <section class="card">
    <header>
      <h2>{title}</h2>
      {note && <p class="muted">{note}</p>}
    </header>
    {children}
  </section>
);

export const Notice = ({ children }: { children: string }): VNode => (
  <p class="notice" role="status">
    <Text>{children}</Text>
  </p>
);

export const Empty = ({ children }: { children: ComponentChildren }): VNode => <p class="empty">{children}</p>;

export const Figures = ({ figures }: { figures: Readonly<Record<string, ComponentChildren>> }): VNode => (
  <dl class="figures">
    {Object.entries(figures).map(([label, value]) => (
      <div key={label}>
        <dt>{label}</dt>
        <dd>{value}</dd>
      </div>
    ))}
  </dl>
);

/** Leaves out what has no value. */
export const Fields = ({ fields }: { fields: Readonly<Record<string, unknown>> }): VNode => (
  <dl class="fields">
    {Object.entries(fields)
      .filter(([, value]) => (value ?? "") !== "")
      .map(([label, value]) => (
        <div key={label}>
          <dt>
            <Text>{label}</Text>
          </dt>
          <dd>
            <Text>{typeof value === "string" ? value : JSON.stringify(value, null, 1).replace(/\n */g, " ")}</Text>
          </dd>
        </div>
      ))}
  </dl>
);

interface LinksProps {
  readonly kind: "tabs" | "segments";
  readonly label: string;
  readonly current: string;
  /** Each one's label, by its name. */
  readonly choices: Readonly<Record<string, string>>;
  readonly hrefOf: (name: string) => string;
}

/** A choice that is part of the URL. */
export const Links = ({ kind, label, current, choices, hrefOf }: LinksProps): VNode => (
  <nav class={kind} aria-label={label}>
    {Object.entries(choices).map(([name, text]) => (
      <a key={name} href={hrefOf(name)} aria-current={name === current ? "page" : undefined}>
        {text}
      </a>
    ))}
  </nav>
);

export function Answered<T>({ asked, children }: { asked: Asked<T>; children: (answer: T) => VNode }): VNode {
  const { answer, problem, stale } = asked;
  if (answer === undefined)
    return problem && !stale ? (
      <Notice>{problem.message}</Notice>
    ) : (
      <p class="empty" aria-busy>
        Loading…
      </p>
    );
  return (
    <div class="stack" aria-busy={stale}>
      {children(answer)}
    </div>
  );
}
