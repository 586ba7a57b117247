// Routed experts. They are too large to stay with a live session's turns, and are read only for rows.
import type { StoreDatabase } from "../../common/database.js";
import { routesDigest } from "../turn/digests.js";
import { positionsOf, type Routes, type RoutesEvidence } from "../turn/routes.js";

interface Row extends Pick<Routes, "layers" | "topK"> {
  readonly positions: number;
  readonly experts: Buffer;
}

export class RouteTable {
  constructor(private readonly db: StoreDatabase) {}

  add(sessionId: string, turn: number, routes: Routes): void {
    const { layers, topK, experts } = routes;
    const blob = Buffer.from(experts.buffer, experts.byteOffset, experts.byteLength);
    this.db
      .sql("INSERT INTO turn_routes VALUES (?, ?, ?, ?, ?, ?, ?)")
      .run(sessionId, turn, positionsOf(routes), layers, topK, routesDigest(routes), blob);
  }

  get(sessionId: string, turn: number): Routes | undefined {
    const query = "SELECT positions, layers, top_k AS topK, experts FROM turn_routes WHERE session_id = ? AND turn = ?";
    const row = this.db.sql<Row>(query).get(sessionId, turn);
    if (!row) return undefined;
    const { positions, layers, topK, experts } = row;
    const isWide = experts.length > positions * layers * topK;
    // Copied if wide, because a blob need not be aligned.
    return { layers, topK, experts: isWide ? new Uint16Array(new Uint8Array(experts).buffer) : experts };
  }

  /** By turn. */
  evidence(sessionId: string): Map<number, RoutesEvidence> {
    const query = "SELECT turn, positions, digest FROM turn_routes WHERE session_id = ?";
    const rows = this.db.sql<RoutesEvidence & { turn: number }>(query).all(sessionId);
    return new Map(rows.map(({ turn, ...evidence }) => [turn, evidence]));
  }
}
