import type * as Sdk from "@e2b/code-interpreter";
import { importOptional } from "../../../../common/install/optional.js";

export const {
  AuthenticationError,
  CommandExitError,
  RateLimitError,
  Sandbox,
  SandboxError,
  SandboxNotFoundError,
  TemplateError,
} = await importOptional<typeof Sdk>("@e2b/code-interpreter");
export type Sandbox = Sdk.Sandbox;
