/** Something on the host that a run's episodes use. */
export interface HostPart<T> {
  readonly value: T;
  /** Joins the run's identity. It must be empty when no flag is set, so that earlier runs resume. */
  readonly identity: Readonly<Record<string, unknown>>;
  /** Host paths that no sandbox may see. */
  readonly privatePaths: readonly string[];
}
