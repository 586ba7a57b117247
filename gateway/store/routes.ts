// Routed experts. They are too large to stay with a live session's turns, and are read only for rows.
import type { RoutedExperts } from "../../common/api.js";
import type { StoreDatabase } from "../../common/database.js";
import { type BlobReader, sizeOf, widened, withStoredData } from "../../common/stored-bytes.js";
import type { Chain } from "../tree/chains.js";
import { routesDigest } from "../turn/digests.js";
import { positionsOf, type Routes, type RoutesEvidence } from "../turn/routes.js";

export const ROUTES_BLOB = "routes";

/** A turn's routes, but for their bytes. */
interface Head extends Pick<Routes, "layers" | "topK"> {
  readonly turn: number;
  readonly positions: number;
  readonly size: number;
}

export interface StoredRoutes {
  readonly shape: Pick<Routes, "layers" | "topK"> & RoutesEvidence;
  readonly experts: Uint8Array;
}

const isWide = ({ size, positions, layers, topK }: Head): boolean => size > positions * layers * topK;

export class RouteTable {
  constructor(private readonly db: StoreDatabase) {}

  add(sessionId: string, turn: number, routes: Routes): void {
    const { layers, topK, experts } = routes;
    this.put(sessionId, turn, {
      shape: { layers, topK, positions: positionsOf(routes), digest: routesDigest(routes) },
      experts: Buffer.from(experts.buffer, experts.byteOffset, experts.byteLength),
    });
  }

  put(sessionId: string, turn: number, { shape: { positions, layers, topK, digest }, experts }: StoredRoutes): void {
    this.db
      .sql("INSERT INTO turn_routes VALUES (?, ?, ?, ?, ?, ?, ?)")
      .run(sessionId, turn, positions, layers, topK, digest, experts);
  }

  get(sessionId: string, turn: number): StoredRoutes | undefined {
    const query = "SELECT positions, layers, top_k AS topK, digest FROM turn_routes WHERE session_id = ? AND turn = ?";
    const [shape, experts] = [
      this.db.sql<StoredRoutes["shape"]>(query).get(sessionId, turn),
      this.bytes(sessionId, turn),
    ];
    return shape && experts && { shape, experts };
  }

  /**
   * Gives each chain's routes, which are read on use. Each position keeps those of the first request that read it, so a
   * trained token has those that sampled it.
   */
  ofChains(sessionId: string, read: BlobReader): (chain: Chain) => RoutedExperts {
    const query = `SELECT turn, positions, layers, top_k AS topK, length(experts) AS size
      FROM turn_routes WHERE session_id = ?`;
    const rows = this.db.sql<Head>(query).all(sessionId);
    const byTurn = new Map(rows.map((head) => [head.turn, head]));
    return ({ path }) => {
      const heads = path.flatMap(({ index }) => byTurn.get(index) ?? []);
      const due = path.reduce((sum, { contextIds, sampled }) => sum + contextIds.length + sampled.ids.length, -1);
      const held = heads.reduce((sum, { positions }) => sum + positions, 0);
      if (!heads[0] || held !== due)
        throw new Error(`a row has routed experts for ${held} positions, and needs ${due}`);
      const { layers, topK } = heads[0];
      const dtype = heads.some(isWide) ? "uint16" : "uint8";
      const parts = heads.map((head) => {
        const part = { blob: [ROUTES_BLOB, sessionId, head.turn].join("/"), start: 0, end: head.size };
        return dtype === "uint16" && !isWide(head) ? widened(part) : part;
      });
      const isEven = heads.every((head) => head.layers === layers && head.topK === topK);
      if (!isEven || sizeOf(parts) !== due * layers * topK * (dtype === "uint16" ? 2 : 1))
        throw new Error(`a row's routed experts are not all for ${layers} layers of ${topK}`);
      return withStoredData<Omit<RoutedExperts, "data">>({ dtype, shape: [due, layers, topK] }, { parts, read });
    };
  }

  bytes(sessionId: string, turn: number): Buffer | undefined {
    const query = "SELECT experts FROM turn_routes WHERE session_id = ? AND turn = ?";
    return this.db.sql<Buffer>(query).pluck().get(sessionId, turn);
  }

  /** In bytes. */
  size(sessionId: string): number {
    const query = "SELECT total(length(experts)) FROM turn_routes WHERE session_id = ?";
    return Number(this.db.sql(query).pluck().get(sessionId));
  }

  /** By turn. */
  evidence(sessionId: string): Map<number, RoutesEvidence> {
    const query = "SELECT turn, positions, digest FROM turn_routes WHERE session_id = ?";
    const rows = this.db.sql<RoutesEvidence & { turn: number }>(query).all(sessionId);
    return new Map(rows.map(({ turn, ...evidence }) => [turn, evidence]));
  }
}
