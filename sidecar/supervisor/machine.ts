// Commands of a task that has the whole machine. namespaces.ts says how the sides are kept apart.
import { lstatSync, readFileSync, readlinkSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import {
  type Account,
  type Command,
  MACHINE_ROOT,
  REMOTE_SCRATCH,
  type Side,
  TRUSTS_NO_PROGRAM,
} from "../link/protocol.js";
import { BASHES, type Shell } from "../system/child.js";
import { orNothing } from "../system/or-nothing.js";
import { makeNamespaces, type Namespaces, OUR_PROGRAMS, ours } from "./namespaces.js";
import { killQuietly, type SpawnOptions, type SupervisedProcess, spawnCommand, withEnvironment } from "./process.js";
import { allProcesses, isLive, KILL_ME_FIRST } from "./user-process.js";

/** Docker's defaults. */
const CAPABILITIES =
  "audit_write chown dac_override fowner fsetid kill mknod net_bind_service net_raw setfcap setgid setpcap setuid sys_chroot";
/** With these two, bash looks up no user, for which the agent could name a library. Node would load OpenSSL's too. */
const OUR_ENV = { HOME: "/", SHELL: "/bin/sh", OPENSSL_CONF: "/dev/null", PATH: "/dev/null", [TRUSTS_NO_PROGRAM]: "1" };
const OUR_SHELL: Shell = { program: ours("sh"), prelude: OUR_PROGRAMS };

function becoming({ uid, gid, groups }: Account, side: Side): string[] {
  const maySetGroups = readFileSync("/proc/self/setgroups", "utf8").startsWith("allow");
  // To see which files and ports the agent's processes hold. Root may already, as the owner of their namespace.
  const extra = side === "grader" && uid !== 0 ? ",+sys_ptrace" : "";
  return [
    ...[...ours("setpriv"), `--reuid=${uid}`, `--regid=${gid}`],
    maySetGroups ? `--groups=${groups.join()}` : "--keep-groups",
    `--bounding-set=-all,+${CAPABILITIES.replaceAll(" ", ",+")}${extra}`,
    ...[`--inh-caps=-all${extra}`, `--ambient-caps=-all${extra}`, "--"],
  ];
}

export class Machine {
  readonly seesAll = true;
  readonly root = MACHINE_ROOT;
  private readonly inherited = { ...process.env };
  private shell = "/bin/sh";
  private hasHadAgent = false;

  private constructor(private readonly namespaces: Namespaces) {}

  static async make(): Promise<Machine> {
    return new Machine(await makeNamespaces());
  }

  processesOf(...sides: Side[]): number[] {
    const wanted = sides.map((side): string | undefined => this.namespaces.userOf(side));
    return allProcesses().filter(
      (pid) => wanted.includes(orNothing(() => readlinkSync(`/proc/${pid}/ns/user`))) && isLive(pid),
    );
  }

  async start(command: Command): Promise<SupervisedProcess> {
    const { side, account } = command.inMachine ?? { side: "agent" };
    if (!this.hasHadAgent)
      this.shell = BASHES.find((path) => orNothing(() => lstatSync(MACHINE_ROOT + path))) ?? "/bin/sh";
    this.hasHadAgent ||= !command.isSetup && side === "agent";
    const options: SpawnOptions = {
      scratch: REMOTE_SCRATCH,
      wrapper: [...this.namespaces.enter(side), ...(account ? becoming(account, side) : [])],
      shell: account ? { program: [this.shell] } : OUR_SHELL,
      preamble: KILL_ME_FIRST,
      streamsOwner: account?.uid,
      // The agent can break the shell, and must not get out of a grade by that.
      alwaysStarts: this.hasHadAgent,
    };
    const ready = account ? withEnvironment(command, this.inherited) : { ...command, env: OUR_ENV };
    return spawnCommand(ready, options, async (child) => async () => {
      if (child.exitCode === null && child.signalCode === null) killQuietly(-Number(child.pid));
      if (side !== "agent") await this.endGraders();
    });
  }

  /** The tests run the agent's code, and what that leaves must not be there when the reward is read. */
  private async endGraders(): Promise<void> {
    for (let left = this.processesOf("grader"); left.length > 0; left = this.processesOf("grader")) {
      for (const pid of left) killQuietly(pid);
      await sleep(2);
    }
  }
}
