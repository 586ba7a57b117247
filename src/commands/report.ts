import { printableJson, printableLine } from "../../common/escape.js";
import type { CommandContext } from "../app/context.js";
import { HealthReader } from "../records/health-reader.js";
import { buildReport } from "../report/report.js";
import { reportLines } from "../report/text.js";
import type { Config } from "../settings/commands.js";

export async function report(config: Config<"report">, { cleanup }: CommandContext): Promise<number> {
  const built = buildReport(cleanup.own(new HealthReader(config.store)), config);
  if (config.json) console.log(printableJson(JSON.stringify(built)));
  else
    console.log(
      reportLines(built, config.before !== undefined)
        .map(printableLine)
        .join("\n"),
    );
  return 0;
}
