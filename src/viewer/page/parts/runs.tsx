import type { VNode } from "preact";
import type { RunLine } from "../../api.js";
import { href, type Route } from "../route.js";
import { Purpose } from "./marks.js";
import { Text } from "./text.js";

/** For a view that names the store's runs. */
export interface ViewProps {
  readonly route: Route;
  readonly runs: readonly RunLine[];
}

export const RunLink = ({ id, name, purpose }: Pick<RunLine, "id" | "name"> & { purpose?: string }): VNode => (
  <>
    <a href={href("run", { run: id })}>
      <Text>{name}</Text>
    </a>{" "}
    <Purpose purpose={purpose} />
  </>
);
