/** How far the weight versions in an attempt's session can be trusted, for an attempt that resumes it. */
export interface Provenance {
  /** The weight updates that its gateway had not counted among its resumes. */
  readonly missedUpdates: number;
  /** How often its gateway had fallen out of step. While that stands, so does every turn. Null if it did not stand. */
  readonly lapses: number | null;
  /** The last reply that is known to bear the right version, whatever became of the gateway later. */
  readonly lastProvenReply: string | null;
}
