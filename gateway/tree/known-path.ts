// How far a conversation's last call followed the tree, so that the next is placed from there.
import { isDeepStrictEqual } from "node:util";
import { isSameMessage } from "../turn/messages.js";
import type { Message, Turn } from "../turn/types.js";
import { settingsKey } from "./history.js";

/** The first `length` messages end with the reply of `parent`. Each reply in them is plainly that of one delivered turn. */
export interface PathStart {
  readonly parent: Turn;
  readonly length: number;
}

interface Path extends PathStart {
  /** Stands for the tree, as long as no turn has come that could be taken for one of the path's. */
  readonly epoch: object;
  readonly root: string;
  readonly messages: readonly Message[];
  readonly opening: string;
}

export class KnownPath {
  private tools: { readonly list: readonly unknown[]; readonly key: string } | undefined;
  private path: Path | undefined;

  /** Their schemas are the same objects in each call, so to compare is far quicker than to hash. */
  toolsKey(list: readonly unknown[]): string {
    const key = this.tools && isDeepStrictEqual(list, this.tools.list) ? this.tools.key : settingsKey(list);
    this.tools = { list, key };
    return key;
  }

  /** `root` is the history before the first message. */
  find(epoch: object, root: string, messages: readonly Message[]): Path | undefined {
    const { path } = this;
    // One reply can come as several messages in a row.
    if (path?.epoch !== epoch || path.root !== root || (messages[path.length]?.role ?? "assistant") === "assistant")
      return undefined;
    for (let at = 0; at < path.length; at++)
      if (messages[at] !== path.messages[at] && !isSameMessage(messages[at] as Message, path.messages[at] as Message))
        return undefined;
    return path;
  }

  keep(path: Path): void {
    this.path = path;
  }
}
