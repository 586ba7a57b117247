// Where a cluster is, from the variables that AKernel's own SDK reads, by the same rules.
import { z } from "zod";
import { describeIssues, InputError } from "../../../../common/errors.js";
import { readKey } from "../../../../common/secrets.js";

export interface Cluster {
  readonly token: string;
  /** The origin of the REST API. */
  readonly server: string;
  /** The origin that forwards to sandboxes' ports. */
  readonly gateway: string;
}

const ADDRESS = /^(https?:\/\/)?([\w.-]+|\[[\da-f:]+\])(:\d+)?\/?$/i;
const withScheme = (address: string, scheme: string): string =>
  address.includes("://") ? address : `${scheme}://${address}`;

const addressSchema = z
  .string("must be set")
  .trim()
  .refine(
    (address) => ADDRESS.test(address) && URL.canParse(withScheme(address, "http")),
    "must be HOST or HOST:PORT, with or without http:// or https://",
  );

const variablesSchema = z.object({
  AKERNEL_SERVER_ADDRESS: addressSchema,
  AKERNEL_TOKEN: z.string("must be set"),
  AKERNEL_GATEWAY_ADDRESS: z.preprocess((value) => value || undefined, addressSchema.optional()),
});

export function readCluster(env: NodeJS.ProcessEnv): Cluster {
  const { data, error } = variablesSchema.safeParse({ ...env, AKERNEL_TOKEN: readKey("AKERNEL_TOKEN", env) });
  if (error) throw new InputError(`--sandbox akernel: ${describeIssues(error)}`);
  const gateway = data.AKERNEL_GATEWAY_ADDRESS ?? data.AKERNEL_SERVER_ADDRESS.replace(/^.*:\/\//, "");
  return {
    token: data.AKERNEL_TOKEN,
    server: new URL(withScheme(data.AKERNEL_SERVER_ADDRESS, "https")).origin,
    gateway: new URL(withScheme(gateway, "http")).origin,
  };
}
