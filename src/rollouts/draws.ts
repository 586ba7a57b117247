// Keeps starting groups for a trainer's draw until enough of them have a signal.
import { digestOf, withSortedKeys } from "../../common/digest.js";
import { groupBy } from "../../common/group-by.js";
import { ApiError } from "../../common/http/errors.js";
import { log } from "../../common/log.js";
import { DrawLedger, type DrawnGroup, type DropReason } from "../../runner/ledger/draws.js";
import type { GroupRecord } from "../../runner/ledger/groups.js";
import type { Task } from "../../runner/task/task.js";
import type { DrawRequest, DrawState } from "./api.js";
import { Batch } from "./batch.js";
import { Chore } from "./chore.js";
import { type Candidate, Drawer } from "./drawer.js";
import { type GroupRunnerOptions, requireTakingGroups } from "./group-runner.js";
import { type GroupDefaults, type GroupSpec, listedTask, resolveOptions } from "./group-spec.js";

interface DrawsOptions extends Pick<GroupRunnerOptions, "scheduler" | "ledger" | "draining" | "groups" | "onError"> {
  readonly defaults: GroupDefaults;
  readonly info: { readonly max_pending: number };
  readonly learner: string;
}

interface DrawSpec {
  readonly count: number;
  readonly maxGroups: number;
  /** Null for all of the server's. */
  readonly taskIds: readonly string[] | null;
  readonly group: Omit<GroupSpec, "task">;
}

interface OpenDraw extends DrawSpec {
  readonly id: string;
  /** Among the draws, by age. */
  readonly place: number;
  readonly batch: Batch;
}

interface DrawEvents {
  /** Groups have come to wait in the ledger. */
  onStarted(): void;
  onEnded(drawId: string): void;
}

/** Model calls are served between so many. */
const STARTED_AT_ONCE = 8;

const PHRASES: Record<DropReason, string> = {
  all_passed: "all episodes passed",
  all_failed: "all episodes failed",
  all_equal: "all episodes had the same partial reward",
  no_rewards: "none or only one got a reward",
  stale: "too many episodes were stale",
};

/** Null if they have a signal. */
function whyNoSignal(rewards: readonly (number | null)[]): DropReason | null {
  const [first, ...others] = rewards.filter((reward) => reward !== null);
  if (first === undefined || others.length === 0) return "no_rewards";
  if (others.some((reward) => reward !== first)) return null;
  return first >= 1 ? "all_passed" : first <= 0 ? "all_failed" : "all_equal";
}

/** A restarted trainer can list the same tasks in another order. */
const asSet = (ids: readonly (string | number)[]): string[] => [...new Set(ids.map(String))].sort();

const reasonsIn = (members: readonly DrawnGroup[]): [DropReason, DrawnGroup[]][] =>
  [...groupBy(members, ({ dropped }) => dropped)].flatMap(([reason, some]) => (reason ? [[reason, some]] : []));

/**
 * A draw never has more groups than it was asked for, and starts another only in place of one that it drops. So each
 * group that starts is waited for, however long it takes, and none is left over at the end.
 */
export class Draws {
  private readonly stored: DrawLedger<DrawSpec>;
  private readonly drawer: Drawer;
  private readonly everyTask: readonly Candidate[];
  private readonly open = new Map<string, OpenDraw>();
  /** The open ones that want more groups, the oldest first. */
  private readonly wanting: OpenDraw[] = [];
  /** Those that can have nothing left to wait for. */
  private readonly changed = new Set<OpenDraw>();
  private readonly starting: Chore;
  private takenUp = 0;
  /** The place of the last evaluation group that is known to be of no listed task. */
  private evaluationsSeen = 0;

  constructor(
    private readonly options: DrawsOptions,
    private readonly events: DrawEvents,
  ) {
    this.starting = new Chore(() => this.advance(), options.onError);
    this.stored = new DrawLedger(options.ledger);
    this.drawer = new Drawer(options.defaults.tasks.keys(), this.stored.remembered(options.learner));
    this.everyTask = [...this.drawer.candidates.values()];
    for (const [id, spec] of this.stored.drawing()) this.takeUp(id, spec);
  }

  /** A repeat changes nothing. */
  add(request: DrawRequest): void {
    const { id } = request;
    const digest = digestOf(withSortedKeys({ ...request, task_ids: request.task_ids && asSet(request.task_ids) }));
    const earlier = this.stored.head(id);
    if (earlier && earlier.digest !== digest)
      throw new ApiError("conflict", `the id ${JSON.stringify(id)} belongs to a draw with other content`);
    if (earlier) return;
    requireTakingGroups(this.options);
    const spec = this.resolve(request);
    this.stored.add(id, digest, spec);
    this.takeUp(id, spec);
  }

  isOpen(id: string): boolean {
    return this.open.has(id);
  }

  state(id: string): DrawState {
    const head = this.stored.head(id);
    if (!head) throw new ApiError("not_found", `there is no draw ${JSON.stringify(id)}`);
    const members = head.state === "drawing" ? [] : this.stored.members(id);
    return {
      id,
      state: head.state,
      error: head.error,
      group_ids: members.filter(({ dropped }) => !dropped).map((group) => group.id),
      dropped: Object.fromEntries(reasonsIn(members).map(([reason, some]) => [reason, some.length])),
    };
  }

  /** Whether they want all of so many free places. They come before submissions. */
  wantAll(free: number): boolean {
    let left = free;
    for (const draw of this.wanting) {
      if (left <= 0) break;
      const { batch, count, maxGroups } = draw;
      if (this.wantsMore(draw)) left -= Math.min(count - batch.size, maxGroups - batch.started);
    }
    return left <= 0;
  }

  drawOf(groupId: string): string | undefined {
    return this.open.size > 0 ? this.stored.drawOf(groupId) : undefined;
  }

  /**
   * Starts the groups that are due, the oldest draw's first, and ends the draws that have nothing left to wait for. It
   * takes the groups that have changed, and looks at no other draw that has all of its own.
   */
  advance(groupIds: readonly string[] = []): void {
    if (this.options.draining.aborted) return;
    for (const id of groupIds) {
      const draw = this.open.get(this.drawOf(id) ?? "");
      if (draw) this.changed.add(draw);
    }
    this.startDue();
    for (const draw of this.changed) {
      this.changed.delete(draw);
      if (!this.isOpen(draw.id) || this.wantsMore(draw) || this.stored.hasPending(draw.id)) continue;
      const error = draw.batch.size < draw.count ? this.shortfall(draw) : null;
      if (error) log.warn(error);
      this.end(draw.id, error ? "short" : "complete", error);
    }
  }

  /** Learns from a group that has finished, and drops a drawn one that has no signal. */
  finished(group: GroupRecord<GroupSpec>): void {
    const candidate = this.drawer.candidates.get(group.spec.task.id);
    const isDrawn = this.stored.drawOf(group.id) !== undefined;
    if (candidate && (isDrawn || this.isLikeDrawn(group))) {
      if (!isDrawn) this.drawer.begin(candidate);
      this.stored.remember(this.options.learner, this.drawer.record(candidate, this.rewardsOf(group)));
    }
    this.dropIfNoSignal(group, []);
  }

  /** True if it was drawn, and is now dropped. The episodes at the places in `stale` have no vote. */
  dropIfNoSignal(group: GroupRecord<GroupSpec>, stale: readonly number[]): boolean {
    const draw = this.open.get(this.stored.drawOf(group.id) ?? "");
    if (!draw || group.isReceived) return false;
    const rewards = this.rewardsOf(group);
    const fresh = rewards.filter((_, at) => !stale.includes(at));
    const reason = whyNoSignal(rewards) ?? (whyNoSignal(fresh) && "stale");
    if (!reason) return false;
    this.stored.drop(group.id, reason);
    const wasWanting = this.wantsMore(draw);
    draw.batch.drop(group.spec.task.id);
    if (!wasWanting) this.review(draw);
    return true;
  }

  /** Stops the drawing, and gives the groups that it kept. With no id, it stops every draw. */
  cancel(id?: string): string[] {
    return (id === undefined ? [...this.open.keys()] : [id]).flatMap((each) => {
      this.end(each, "cancelled");
      return this.stored.members(each).flatMap((group) => (group.dropped ? [] : group.id));
    });
  }

  forgetRewards(): void {
    this.stored.forget(this.options.learner);
    this.drawer.forget();
  }

  close(): void {
    this.starting.close();
  }

  private wantsMore({ id, batch, count, maxGroups }: OpenDraw): boolean {
    const mayStart = this.isOpen(id) && !batch.isEmpty && !this.options.scheduler.refusal;
    return mayStart && batch.size < count && batch.started < maxGroups;
  }

  /** For one that is not among the wanting. */
  private review(draw: OpenDraw): void {
    const { wanting } = this;
    if (!this.wantsMore(draw)) this.changed.add(draw);
    else if (draw.place > (wanting.at(-1)?.place ?? 0)) wanting.push(draw);
    else
      wanting.splice(
        wanting.findIndex(({ place }) => place >= draw.place),
        0,
        draw,
      );
  }

  private startDue(): void {
    const { wanting, options } = this;
    if (wanting.length === 0) return;
    const room = options.info.max_pending - options.groups.pending("train");
    let started = 0;
    for (let draw = wanting[0]; draw; draw = wanting[0]) {
      for (; started < Math.min(room, STARTED_AT_ONCE) && this.wantsMore(draw); started++) this.startGroup(draw);
      if (this.wantsMore(draw)) break;
      this.changed.add(draw);
      wanting.shift();
    }
    if (started > 0) this.events.onStarted();
    if (wanting.length > 0 && started < room) this.starting.soon();
  }

  private end(id: string, ...ending: [DrawState["state"], error?: string | null]): void {
    this.stored.end(id, ...ending);
    this.open.delete(id);
    this.events.onEnded(id);
  }

  /** A fork starts halfway, and a trainer's own task can have the id of another in --tasks. */
  private isLikeDrawn({ purpose, spec }: GroupRecord<GroupSpec>): boolean {
    if (purpose !== "train" || spec.fork) return false;
    const listed = this.options.defaults.tasks.get(spec.task.id);
    const contentOf = (task: object | undefined): string => digestOf(withSortedKeys({ ...task, metadata: null }));
    return contentOf(spec.task) === contentOf(listed);
  }

  private resolve({ count, max_groups, task_ids, ...request }: DrawRequest): DrawSpec {
    const { defaults } = this.options;
    const group = resolveOptions(request, defaults);
    if (group.n < 2) throw new ApiError("invalid_request", "n: one episode has no signal, so a draw needs 2 or more");
    if (defaults.tasks.size === 0) throw new ApiError("invalid_request", "the server has no --tasks to draw from");
    if (max_groups && max_groups < count) throw new ApiError("invalid_request", "max_groups: it is less than count");
    if (!task_ids) this.refuseEvaluatedTasks();
    const taskIds = task_ids ? asSet(task_ids).map((id) => listedTask("task_ids", id, defaults).id) : null;
    return { count, maxGroups: max_groups ?? Math.max(10 * count, 64), taskIds, group };
  }

  /** Evaluation by id needs its tasks in `--tasks` too, where a draw from all of them would train on the held-out ones. */
  private refuseEvaluatedTasks(): void {
    const { groups, defaults } = this.options;
    for (const { place, taskId } of groups.evaluatedAfter(this.evaluationsSeen)) {
      if (defaults.tasks.has(taskId))
        throw new ApiError(
          "invalid_request",
          `task_ids: ${JSON.stringify(taskId)} has been used for evaluation, and a draw from all of --tasks would train on it; list the tasks to train on`,
        );
      this.evaluationsSeen = place;
    }
  }

  private takeUp(id: string, spec: DrawSpec): void {
    // The server can have come back with fewer tasks.
    const pool = spec.taskIds?.flatMap((each) => this.drawer.candidates.get(each) ?? []) ?? this.everyTask;
    const batch = new Batch(this.drawer, pool, { id, count: spec.count, n: spec.group.n });
    for (const { taskId, dropped } of this.stored.members(id)) {
      batch.add(taskId);
      if (dropped) batch.drop(taskId);
    }
    const draw = { ...spec, id, place: ++this.takenUp, batch };
    this.open.set(id, draw);
    this.review(draw);
  }

  private startGroup({ id: drawId, batch, group }: OpenDraw): void {
    const { ledger, groups, defaults, learner } = this.options;
    const candidate = batch.next();
    let id = `${drawId}.${batch.started}`;
    // A trainer can have given that id to a group of its own.
    while (groups.head(id)) id += "+";
    ledger.atomically(() => {
      groups.add(id, "drawn", "train", { ...group, task: defaults.tasks.get(candidate.id) as Task });
      this.stored.addMember(drawId, id, candidate.id);
      this.stored.remember(learner, this.drawer.begin(candidate));
    });
    batch.add(candidate.id);
  }

  private rewardsOf({ id, spec }: GroupRecord<GroupSpec>): (number | null)[] {
    return this.options.ledger.lastAttemptHeads(id, spec.n).map((each) => each?.reward ?? null);
  }

  private shortfall({ id, count, batch, group }: OpenDraw): string {
    const { scheduler, ledger } = this.options;
    const reasons = reasonsIn(this.stored.members(id)).map(([reason, some]) => {
      const attempts = reason === "no_rewards" && some[0] ? ledger.lastAttempts(some[0].id, group.n) : [];
      const failed = attempts.find((each) => each?.reward === null);
      const example = failed ? ` (for one, ${failed.outcome}: ${failed.detail?.slice(0, 300)})` : "";
      return `. In ${some.length}, ${PHRASES[reason]}${example}`;
    });
    const end = batch.isEmpty
      ? "the server's --tasks has none of its tasks"
      : (scheduler.refusal ?? "that is max_groups");
    const found = `found ${batch.size || "none"} of ${count} groups with a signal in ${batch.started} tries`;
    return `the draw ${JSON.stringify(id)} ${found}, and ended since ${end}${reasons.join("")}`;
  }
}
