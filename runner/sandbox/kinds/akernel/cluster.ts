// Where a cluster is, from the variables that AKernel's own SDK reads.
import { X509Certificate } from "node:crypto";
import { readFileSync } from "node:fs";
import type { ConnectionOptions } from "node:tls";
import { z } from "zod";
import { describeIssues, InputError, messageOf } from "../../../../common/errors.js";
import { readKey } from "../../../../common/secrets.js";

export interface Cluster {
  readonly token: string;
  /** The origin of the REST API. */
  readonly server: string;
  /** The origin that forwards to sandboxes' ports. */
  readonly gateway: string;
  /** Set where both must show one known certificate, whatever name it has. */
  readonly tls?: Pick<ConnectionOptions, "ca" | "checkServerIdentity"> | undefined;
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
  AKERNEL_SERVER_CERT: z.string().optional(),
});

/** A default cluster has Traefik's own certificate, which no authority signed and which does not name its address. */
function pinnedTo(file: string): Cluster["tls"] {
  try {
    const known = new X509Certificate(readFileSync(file));
    const other = new Error("its certificate is not the one in AKERNEL_SERVER_CERT");
    return {
      ca: known.toString(),
      checkServerIdentity: (_, shown) => (shown.fingerprint256 === known.fingerprint256 ? undefined : other),
    };
  } catch (error) {
    throw new InputError(`--sandbox akernel: AKERNEL_SERVER_CERT must name a certificate's file: ${messageOf(error)}`);
  }
}

export function readCluster(env: NodeJS.ProcessEnv): Cluster {
  const { data, error } = variablesSchema.safeParse({ ...env, AKERNEL_TOKEN: readKey("AKERNEL_TOKEN", env) });
  if (error) throw new InputError(`--sandbox akernel: ${describeIssues(error)}`);
  const server = new URL(withScheme(data.AKERNEL_SERVER_ADDRESS, "https"));
  // The SDK would take the server's address by plain HTTP, and the link carries tasks, graders and its own token.
  if (server.protocol === "https:" && !data.AKERNEL_GATEWAY_ADDRESS)
    throw new InputError(
      `--sandbox akernel: set AKERNEL_GATEWAY_ADDRESS to an https:// gateway, or to http://${server.host} to send tasks and graders unencrypted`,
    );
  return {
    token: data.AKERNEL_TOKEN,
    server: server.origin,
    gateway: new URL(withScheme(data.AKERNEL_GATEWAY_ADDRESS ?? server.origin, "http")).origin,
    tls: data.AKERNEL_SERVER_CERT ? pinnedTo(data.AKERNEL_SERVER_CERT) : undefined,
  };
}
