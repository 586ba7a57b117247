import { availableParallelism, cpus } from "node:os";

export function printTable(title, rows) {
  const line = (cells) => `| ${cells.join(" | ")} |`;
  const [head, ...body] = rows;
  const machine = `${availableParallelism()} cores of ${cpus()[0]?.model}, Node ${process.versions.node}`;
  console.log(
    [`\n## ${title} (${machine})\n`, line(head), line(head.map(() => "---")), ...body.map(line), ""].join("\n"),
  );
}

export const percentile = (values, share) => values.toSorted((a, b) => a - b)[Math.floor(share * (values.length - 1))];
