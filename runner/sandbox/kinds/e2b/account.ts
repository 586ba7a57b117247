import { z } from "zod";
import { describeIssues, InputError } from "../../../../common/errors.js";
import { httpUrlSchema } from "../../../../common/http/url.js";
import { readKey } from "../../../../common/secrets.js";

const unsetIfEmpty = <T>(schema: z.ZodType<T>) => z.preprocess((value) => value || undefined, schema.optional());

const variablesSchema = z.object({
  E2B_API_KEY: z.string("must be set"),
  E2B_DOMAIN: unsetIfEmpty(z.string().regex(/^[\w.-]+(:\d+)?$/, "must be a host name, such as e2b.app")),
  E2B_API_URL: unsetIfEmpty(httpUrlSchema),
  E2B_SANDBOX_URL: unsetIfEmpty(httpUrlSchema),
});

/** The SDK's connection options. */
export interface Account {
  readonly apiKey: string;
  readonly domain: string;
  readonly apiUrl: string;
  /** One address for all sandboxes, which routes by headers. */
  readonly sandboxUrl: string | undefined;
  /** In that mode the SDK would take this machine for the sandbox. */
  readonly debug: false;
}

export function readAccount(env: NodeJS.ProcessEnv): Account {
  const { data, error } = variablesSchema.safeParse({ ...env, E2B_API_KEY: readKey("E2B_API_KEY", env) });
  if (error) throw new InputError(`--sandbox e2b: ${describeIssues(error)}`);
  const domain = data.E2B_DOMAIN ?? "e2b.app";
  const apiUrl = data.E2B_API_URL ?? `https://api.${domain}`;
  return { apiKey: data.E2B_API_KEY, domain, apiUrl, sandboxUrl: data.E2B_SANDBOX_URL, debug: false };
}
