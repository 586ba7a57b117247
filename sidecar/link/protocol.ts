// What the host and the supervisor say to each other. The host is an HTTP/2 client on the sandbox's one byte stream.
//
//   GET    /ready          answers once the supervisor is up
//   PUT    /processes/ID   starts a command
//   GET    /processes/ID   waits for it to exit, and gives its result
//   DELETE /processes/ID   ends it and all that it started, and gives its result
//   PUT    /terminals/ID   carries an interactive command's input and output
//   PUT    /sizes/ID       tells it the size of the user's window
//   PUT    /relay          opens the port that the agent calls, and gives its number
//   PUT    /calls          carries the calls to that port, and their replies, as calls.ts describes
//   DELETE /relay          closes the port
//   PUT    /state          records how the agent's folders stand, and says whether it could
//   GET    /state          gives what has changed in them since, if it can tell
import type { SessionOptions } from "node:http2";
import * as z from "zod/mini";

export const supervisorConfigSchema = z.object({
  /** A writable folder that commands cannot see. */
  scratch: z.string(),
  /** Runs its trailing arguments in a PID namespace of their own, and writes `{"child-pid": N}` to `INFO_FD`. */
  wrapper: z.array(z.string()),
  /** The same, with the arguments themselves as the namespace's first process. */
  initWrapper: z.array(z.string()),
});
export type SupervisorConfig = z.output<typeof supervisorConfigSchema>;

/** A request that fails is answered with the error's text, under this status or 500. */
export const DISK_FULL_STATUS = 507;

export const INFO_FD = 5;
export const SNAPSHOT_FD = 6;
/** An interactive command can read a line of rows and columns here, for each new size of its window. */
export const SIZE_FD = 7;

export const remoteConfigSchema = z.object({
  /** The user that all commands but setup's run as. */
  uid: z.int(),
  /** Its commands say who runs them, and `uid` has no use. */
  isWholeMachine: z.optional(z.boolean()),
  heartbeatMs: z.number(),
  leaseMs: z.number(),
  /** Set where sandboxes share a disk that limits none: what this one may write after setup. */
  sharedDiskMb: z.optional(z.int()),
  /** Set where a sandbox has no user but root. All commands but setup's then start as a local sandbox's do. */
  nested: z.optional(z.omit(supervisorConfigSchema, { scratch: true })),
  /** Any user can read this configuration, so it holds only the SHA-256 of the token. */
  websocket: z.optional(z.object({ port: z.int(), tokenDigest: z.string() })),
});
export type RemoteConfig = z.output<typeof remoteConfigSchema>;

export const REMOTE_SCRATCH = "/run/rollcage";
/** A remote supervisor's exit statuses, when it has ended for its shared disk. */
export const [FILLED_THE_DISK, DISK_WAS_FULL] = [73, 74];
/** Keeps an image's NODE_OPTIONS for the task's programs, since the sidecar's own Node must not read it. */
export const IMAGE_NODE_OPTIONS = "ROLLCAGE_NODE_OPTIONS";
/** Set for a role that must run none of the task's programs, since the agent can have replaced them. */
export const TRUSTS_NO_PROGRAM = "ROLLCAGE_TRUSTS_NO_PROGRAM";
export const TOKEN_HEADER = "x-rollcage-token";

/** How much of the end of each output stream is kept, unless a command asks for more. */
export const OUTPUT_BYTES = 1024 * 1024;

/** Our own shell and system programs, for a task that has the whole machine. They run by `BASE_LOADER` in any root. */
export const BASE_FOLDER = "/rollcage/base";
export const BASE_LOADER = [`${BASE_FOLDER}/ld.so`, "--library-path", `${BASE_FOLDER}/lib`] as const;
/** Where the supervisor of such a task has the task's root. */
export const MACHINE_ROOT = "/machine";
/** What the grader has there, the agent's side cannot see. */
export const GRADERS_FOLDERS = ["/tests", "/logs/verifier"] as const;

/** "between" is the grader's user namespace with the agent's mounts, which can be changed from there. */
const sideSchema = z.enum(["agent", "grader", "between"]);
export type Side = z.output<typeof sideSchema>;
const accountSchema = z.object({ uid: z.int(), gid: z.int(), groups: z.array(z.int()) });
export type Account = z.output<typeof accountSchema>;

export const commandSchema = z.object({
  /** Shell text. Like `stdin`, it never appears in a command line. */
  script: z.string(),
  cwd: z.string(),
  env: z.record(z.string(), z.string()),
  stdin: z.optional(z.string()),
  /** Leaves no process above the shell that its children could trace, to forge its exit status. */
  asInit: z.optional(z.boolean()),
  /** In a remote sandbox, it runs as root. */
  isSetup: z.optional(z.boolean()),
  /** Set in a whole machine. With no account it is a command of our own: root's, in our shell, with none of `env`. */
  inMachine: z.optional(z.object({ side: sideSchema, account: z.optional(accountSchema) })),
  /** Its standard input and output wait for a stream of the host's. */
  isInteractive: z.optional(z.boolean()),
  outputBytes: z.optional(z.int()),
  /** Opens the sandbox's snapshot file on `SNAPSHOT_FD`. No other command can reach it. */
  snapshot: z.optional(z.enum(["write", "read"])),
  /** Which snapshot that is, by default the one of the work. */
  snapshotOf: z.optional(z.literal("hooks")),
});
export type Command = z.output<typeof commandSchema>;

export const commandResultSchema = z.object({
  /** Null when the script was never reached. */
  exitCode: z.nullable(z.int()),
  /** It was still running when it was told to stop. The host cannot tell, since it can be late itself. */
  stopped: z.boolean(),
  stdout: z.string(),
  stderr: z.string(),
});
export type CommandResult = z.output<typeof commandResultSchema>;

export const filesSchema = z.record(
  z.string(),
  z.union([z.string(), z.object({ base64: z.string(), executable: z.boolean() })]),
);
export type Files = Readonly<z.output<typeof filesSchema>>;

const guardSchema = z.object({
  patterns: z.array(z.string()),
  /**
   * Of the files that match: `all`; the `old` ones, which setup left; the `new` ones; `kin`, which is all if there is an
   * old one; a test runner's `settings` inside them; or whatever was `built`, which is deleted and not put back.
   */
  takes: z.enum(["all", "old", "new", "kin", "settings", "built"]),
});
export type Guard = z.output<typeof guardSchema>;

/** What is put back before a grader runs. Paths are absolute. */
export const protectionSchema = z.object({
  /** A file is protected if one of these lists takes it. With any, new bytecode and links to folders go too. */
  lists: z.array(z.array(z.string())),
  /** What the grader's command implies. They take nothing else with them. */
  guards: z.array(guardSchema),
  /** Files that the guards leave to the agent. */
  mayChange: z.array(z.string()),
  /** The same, if setup did not leave them. */
  mayAdd: z.array(z.string()),
  /** Patterns that take the home folder, but for the work in it. */
  home: z.array(z.string()),
  /** The grader's files, to which no link of the agent's may lead. */
  hidden: z.array(z.string()),
});
export type Protection = z.output<typeof protectionSchema>;

/** The digest of each file as it stands, or null where there is none. Paths hold one character for each byte. */
export const digestsSchema = z.record(z.string(), z.nullable(z.string()));
export type Digests = z.output<typeof digestsSchema>;

/** The most that one sandbox lends to another, in place of copies. */
export const MAX_LENT_BYTES = 64 * 2 ** 20;

export const restoredSchema = z.object({
  paths: z.array(z.string()),
  /** Files of the home folder that were touched, and of which no copy was kept. */
  uncopied: digestsSchema,
});
export type Restored = z.output<typeof restoredSchema>;

/** What the `snapshot` role records, for `collect` and `restore`. */
export const snapshotSpecSchema = z.object({
  workdir: z.string(),
  home: z.string(),
  /** The folders whose changes are the agent's work. */
  folders: z.array(z.string()),
  /** Changes inside `.git` folders are part of that work. */
  withGit: z.boolean(),
  /** Keeps what it takes to show a change as a diff. */
  withTexts: z.boolean(),
  protection: protectionSchema,
  /** How long ago setup began. */
  ageMs: z.number(),
});
export type SnapshotSpec = z.output<typeof snapshotSpecSchema>;

/** What the `record-hooks` role records, in a whole machine. */
export const hooksSpecSchema = z.object({
  workdir: z.string(),
  /** The grader's, with the folders of its PATH. */
  home: z.string(),
  path: z.array(z.string()),
  /** The names of those that the grader starts its tests with. */
  programs: z.array(z.string()),
  /** The paths and hooks that the task speaks of. */
  spoken: z.array(z.string()),
  /** Files and folders that the task leaves to the agent. */
  spared: z.array(z.string()),
});
export type HooksSpec = z.output<typeof hooksSpecSchema>;
export const pathsSchema = z.array(z.string());

const nodeSchema = z.discriminatedUnion("kind", [
  z.object({ kind: z.literal("file"), mode: z.int(), base64: z.nullable(z.string()) }),
  z.object({ kind: z.literal("link"), target: z.string() }),
  z.object({ kind: z.literal("folder"), mode: z.int() }),
]);
/** Only a file's earlier form can lack its content. */
export type FileNode = z.output<typeof nodeSchema>;

/**
 * Parents come first. A path is relative to the work folder if it lies there. Paths and links' targets hold one
 * character for each byte, since a file's name need not be UTF-8.
 */
export const changesSchema = z.array(
  z.object({
    path: z.string(),
    before: z.nullable(nodeSchema),
    after: z.nullable(nodeSchema),
    /** When a file was last written. Only their order is used. */
    mtimeMs: z.optional(z.number()),
  }),
);
export type Changes = z.output<typeof changesSchema>;

export const workSpecSchema = z.object({ workdir: z.string(), writable: z.array(z.string()), home: z.string() });
export type WorkSpec = z.output<typeof workSpecSchema>;

/** A look at those folders that takes longer gives no state. The first can find the disk cold. */
export const [MAX_FIRST_LOOK_MS, MAX_LOOK_MS] = [10_000, 5000];
export const [MAX_LISTED_PATHS, MAX_LISTED_CHARS] = [24, 4096];

/** What has changed in the agent's folders since it began. */
export const workStateSchema = z.object({
  digest: z.string().check(z.regex(/^[0-9a-f]{32}$/)),
  /** How many looks have found a change. */
  step: z.int().check(z.gte(0), z.lt(1e9)),
  /** How many paths the latest of those found changed. */
  count: z.int().check(z.gte(0), z.lt(1e9)),
  /** The first of them, each with a short digest. A path is relative to the work folder if it lies there. */
  latest: z
    .array(
      z.tuple([
        z.string().check(z.minLength(1), z.maxLength(MAX_LISTED_CHARS)),
        z.string().check(z.regex(/^[0-9a-f]{6}$/)),
      ]),
    )
    .check(z.maxLength(MAX_LISTED_PATHS)),
});
export type WorkState = z.output<typeof workStateSchema>;

export const sizeSchema = z.object({ rows: z.int(), columns: z.int() });

/** `headers` are those of a call that the host wants. */
export const relaySchema = z.object({
  checksCallers: z.boolean(),
  headers: z.array(z.string()),
  maxBodyBytes: z.int(),
});
export type RelaySpec = z.output<typeof relaySchema>;

/** HTTP/2's default would move 64 KiB a round trip. */
export const windowBytes = (isRemote = false): number => (isRemote ? 4 : 1) * 2 ** 20;

export const sessionOptions = (isRemote = false): SessionOptions => ({
  // In megabytes. Queued writes count against it, and the default of 10 is less than one large file.
  maxSessionMemory: 1024,
  settings: { initialWindowSize: windowBytes(isRemote) },
});
