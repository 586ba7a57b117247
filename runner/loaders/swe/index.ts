import type { TaskFormat } from "../../task/task.js";
import { r2eGym } from "./r2e-gym.js";
import { sweBench } from "./swe-bench.js";
import { sweRebench } from "./swe-rebench.js";
import { sweSmith } from "./swe-smith.js";
import { uniAgent } from "./uni-agent.js";

/** SWE-bench comes last, since the others have its columns too. */
export const SWE_FORMATS: readonly TaskFormat[] = [uniAgent, r2eGym, sweRebench, sweSmith, sweBench];
