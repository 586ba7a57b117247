import type { Limits } from "../../common/api.js";
import { ApiError } from "../../common/http/errors.js";
import type { TokenReservation } from "../policy/policy.js";

export interface Reservation extends TokenReservation {
  /** For a reply that gave no turn. After a fault on our side, its tokens are given back too. */
  release(ourFault: boolean): void;
}

/** A session's limits. Replies that are sampled at once draw on one count, token by token, so together they never pass it. */
export class Budget {
  constructor(
    private readonly limits: Limits,
    private turnsUsed: number,
    private tokensUsed: number,
  ) {}

  /** Reserves a turn, or throws `budget_exhausted`. */
  reserve(maxTokens: number): Reservation {
    const { turns } = this.limits;
    if (turns !== null && this.turnsUsed >= turns)
      throw new ApiError("budget_exhausted", `this session has used its budget of ${turns} turns`);
    if (this.tokensLeft <= 0) throw this.outOfTokens();
    this.turnsUsed++;
    let taken = 0;
    return {
      maxTokens: Math.min(maxTokens, this.tokensLeft),
      take: () => {
        if (taken === 0 && this.tokensLeft <= 0) throw this.outOfTokens();
        if (this.tokensLeft <= 0) return false;
        taken++;
        this.tokensUsed++;
        return true;
      },
      giveBack: (tokens) => {
        taken -= tokens;
        this.tokensUsed -= tokens;
      },
      release: (ourFault) => {
        this.turnsUsed--;
        if (ourFault) this.tokensUsed -= taken;
      },
    };
  }

  /** For a replayed turn, which the budget let through when it was sampled. */
  charge(tokens: number): void {
    this.turnsUsed++;
    this.tokensUsed += tokens;
  }

  private get tokensLeft(): number {
    return (this.limits.tokens ?? Number.POSITIVE_INFINITY) - this.tokensUsed;
  }

  private outOfTokens(): ApiError {
    return new ApiError("budget_exhausted", `this session has used its budget of ${this.limits.tokens} sampled tokens`);
  }
}
