import { setting, text } from "../../../../common/setting.js";
import { STAGES } from "../../../task/stages.js";
import type { TaskCheck } from "../../../task/task.js";
import { remoteKind } from "../../remote/kind.js";
import { readCluster } from "./cluster.js";

const settings = {
  akernel_runtime: setting(text.default("runsc"), "NAME", "what isolates a sandbox on AKernel, such as runsc or kata", {
    condition: "always",
  }),
};

const checkNetwork: TaskCheck = ({ network }) =>
  network.length === 0 || STAGES.every((stage) => network.includes(stage))
    ? null
    : "network: AKernel cannot switch it between stages, so name all three or none";

export const akernel = remoteKind({
  order: 5,
  settings,
  checkSettings: () => void readCluster(process.env),
  checkTask: checkNetwork,
  withoutSidecarImage: "--sandbox akernel needs --sidecar-image: build Dockerfile.tool, and push it",
  connect: async (options, { akernel_runtime: runtime }) =>
    (await import("./backend.js")).connectAkernel({ ...options, cluster: readCluster(process.env), runtime }),
});
