// How far a long job is: a bar where the log has one, and lines otherwise.
import { log } from "../../common/log.js";
import type { Progress } from "../../gateway/model/hub.js";

/** With no bar, a line for each quarter of a download or a conversion. */
export function byteProgress(): Progress {
  let quarter = -1;
  return (label, done, total) => {
    const status = `${label}: ${Math.round(done / 1e6)} of ${Math.round(total / 1e6)} MB`;
    const reached = Math.floor((4 * done) / total);
    if (done === total || (!log.bar && reached !== quarter)) log.info(status);
    else log.bar?.(done, total, status);
    quarter = reached;
  };
}
