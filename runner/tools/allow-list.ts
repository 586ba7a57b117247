// Which hosts `fetch` may ask for, and which addresses it may dial.

import { isIP } from "node:net";
import { domainToASCII } from "node:url";
import ipaddr from "ipaddr.js";
import { InputError } from "../../common/errors.js";
import { portOf } from "../../common/http/url.js";

type Address = ipaddr.IPv4 | ipaddr.IPv6;
type Range = [Address, number];

interface Entry {
  /** A host's name, `*.` and a domain, or `*`. */
  readonly name?: string;
  readonly ranges: readonly Range[];
  readonly ports: readonly number[];
}

const WEB_PORTS = [80, 443];
const LOOPBACK = ["127.0.0.1/32", "::1/128"].map((range) => ipaddr.parseCIDR(range));
const GLOBAL_IPV6 = ipaddr.parseCIDR("2000::/3");
/** Azure's host agent, which has an address in a public range. */
const AZURE_HOST = "168.63.129.16";

const inRange = (address: Address, range: Range): boolean => address.kind() === range[0].kind() && address.match(range);

function isPublic(address: Address): boolean {
  if (address.range() !== "unicast") return false;
  return address.kind() === "ipv4" ? address.toString() !== AZURE_HOST : inRange(address, GLOBAL_IPV6);
}

function rangeOf(host: string): Range | undefined {
  if (isIP(host)) {
    const address = ipaddr.process(host);
    return [address, address.kind() === "ipv4" ? 32 : 128];
  }
  return isIP(host.split("/")[0] ?? "") && ipaddr.isValidCIDR(host) ? ipaddr.parseCIDR(host) : undefined;
}

const bare = (host: string): string => host.replace(/^\[(.*)\]$/, "$1").replace(/\.$/, "");

function parseEntry(text: string): Entry {
  const [, before = text, port] = /^(\[.*\]|[^:]*):(\d+)$/.exec(text) ?? [];
  const [host, ports] = [bare(before), port ? [Number(port)] : WEB_PORTS];
  const range = rangeOf(host);
  const name = /^[^/?#\\]+$/.test(host) ? domainToASCII(host) : "";
  const isName = /^(\*|(\*\.)?[\w-]+(\.[\w-]+)*)$/.test(name) && !isIP(name);
  if (!(range || isName) || ports.some((each) => each < 1 || each > 65535))
    throw new InputError(
      `${JSON.stringify(text)} is not a host, *.domain, *, an address or a range, with or without :port`,
    );
  return range ? { ranges: [range], ports } : { name, ranges: name === "localhost" ? LOOPBACK : [], ports };
}

export class AllowList {
  private readonly entries: readonly Entry[];

  constructor(entries: readonly string[]) {
    this.entries = entries.map((entry) => parseEntry(entry.trim()));
  }

  /** A name that passes must still resolve to an address that `mayDial` passes. */
  mayAsk(url: URL): boolean {
    const [host, port] = [bare(url.hostname), portOf(url)];
    const isNamed = this.on(port).some(
      ({ name }) => name === "*" || name === host || (name?.startsWith("*.") && host.endsWith(name.slice(1))),
    );
    return isIP(host) ? this.lists(host, port) || (isNamed && this.mayDial(host, port)) : isNamed;
  }

  mayDial(address: string, port: number): boolean {
    return isPublic(ipaddr.process(address)) || this.lists(address, port);
  }

  private lists(address: string, port: number): boolean {
    return this.on(port).some(({ ranges }) => ranges.some((range) => inRange(ipaddr.process(address), range)));
  }

  private on(port: number): Entry[] {
    return this.entries.filter(({ ports }) => ports.includes(port));
  }
}
