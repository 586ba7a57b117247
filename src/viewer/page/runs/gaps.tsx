import type { VNode } from "preact";
import type { RunDetail } from "../../api.js";
import { NONE, rough, whole } from "../format.js";
import { Card } from "../parts/layout.js";
import { type Column, Table } from "../parts/table.js";
import { Text } from "../parts/text.js";

const COLUMNS: Column<RunDetail["gaps"][number]>[] = [
  { title: "Sampled by version", cell: ({ version }) => <Text>{String(version ?? "unknown")}</Text> },
  { title: "Replica", cell: ({ replica }) => <Text>{replica ?? NONE}</Text> },
  { title: "Trainer's weights", cell: ({ present }) => (present ? "the same" : "later") },
  { title: "Tokens", numeric: true, cell: ({ tokens }) => whole(tokens) },
  { title: "Mean gap", numeric: true, cell: ({ mean }) => rough(mean) },
  { title: "Largest", numeric: true, cell: ({ largest }) => rough(largest) },
  { title: "Bias", numeric: true, cell: ({ bias }) => rough(bias) },
];

export const Gaps = ({ gaps }: Pick<RunDetail, "gaps">): VNode => (
  <Card title="Logprob gap" note="The trainer's logprobs against the recorded ones, latest first">
    <div class="short">
      <Table
        columns={COLUMNS}
        lines={gaps.toReversed()}
        keyOf={({ version, replica, present }) => JSON.stringify([version, replica, present])}
      />
    </div>
  </Card>
);
