import { listOf, setting, text } from "../../common/setting.js";

// Addresses are checked where they are opened, since a fault found here would be printed with its query.
export const VERIFIER_SETTINGS = {
  verifier_url: setting(listOf(text), "[NAME=]URL", "the server of http graders; repeat it with names for several", {
    list: true,
  }),
  grader_module: setting(listOf(text), "[NAME=]FILE", "the JavaScript file of module graders; repeat it with names", {
    list: true,
    path: "if-present",
  }),
  resources_server: setting(listOf(text), "[NAME=]URL", "NeMo Gym's resources server; NAME is a row's agent_ref.name", {
    list: true,
  }),
  grader_env: setting(listOf(text), "NAME", "a variable of this machine's that reward_file graders may ask for", {
    list: true,
  }),
};
