// What the runner and a grader module's process say to each other.
import type { VerifierInput } from "../../verifier-io.js";

export interface Ran {
  /** Null when it was stopped. */
  readonly exit_code: number | null;
  readonly timed_out: boolean;
  readonly stdout: string;
  readonly stderr: string;
}

export type ToModule =
  /** With no input, the module is only loaded. */
  | { readonly type: "grade"; readonly path: string; readonly input: VerifierInput | null }
  | { readonly type: "ran"; readonly id: number; readonly ran: Ran };

export type FromModule =
  | { readonly type: "run"; readonly id: number; readonly request: unknown }
  | { readonly type: "result"; readonly result: unknown }
  | { readonly type: "error"; readonly message: string };
