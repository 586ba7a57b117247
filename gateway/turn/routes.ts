// Routed experts. Position t holds those of the pass that read id t and predicted id t + 1, so the last id has none.

/** What a model's configuration says of its experts. */
export interface ExpertShape {
  readonly layers: number;
  readonly topK: number;
  /** In each layer. */
  readonly count: number;
}

/** For consecutive positions. */
export interface Routes extends Pick<ExpertShape, "layers" | "topK"> {
  readonly experts: Uint8Array | Uint16Array;
}

export const positionsOf = ({ experts, layers, topK }: Routes): number => experts.length / (layers * topK);

/** Shares their memory. */
export function sliceRoutes({ experts, layers, topK }: Routes, start: number, end: number): Routes {
  return { layers, topK, experts: experts.subarray(start * layers * topK, end * layers * topK) };
}

export function joinRoutes(parts: readonly Routes[]): Routes | undefined {
  const [first] = parts;
  if (!first || parts.length === 1) return first;
  const { layers, topK } = first;
  const other = parts.find((part) => part.layers !== layers || part.topK !== topK);
  if (other)
    throw new Error(
      `routed experts for ${layers} layers of ${topK} are followed by some for ${other.layers} layers of ${other.topK}`,
    );
  const length = parts.reduce((sum, { experts }) => sum + experts.length, 0);
  const isWide = parts.some(({ experts }) => experts instanceof Uint16Array);
  const experts = isWide ? new Uint16Array(length) : new Uint8Array(length);
  let at = 0;
  for (const part of parts) {
    experts.set(part.experts, at);
    at += part.experts.length;
  }
  return { layers, topK, experts };
}

/** What `audit` holds a row's routes to: those of a turn's `positions`, which end with the pass for its last id. */
export interface RoutesEvidence {
  readonly positions: number;
  readonly digest: string;
}
