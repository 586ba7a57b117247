import { TESTS_FOLDER } from "../../graders/kinds/reward-file.js";

export const TEST_SCRIPT = "test.sh";
/** What root installs with pip is on the PATH, and an ordinary user's programs go here. */
export const USER_PROGRAMS = 'export PATH="$PATH:$HOME/.local/bin"';
export const RUN_TESTS = `${USER_PROGRAMS}\n${TESTS_FOLDER}/${TEST_SCRIPT} 2>&1`;

/** A task has no field for its format, and its digest must not change, so a Harbor task is known by its command. */
export const isHarborCommand = (command: string): boolean => command.endsWith(RUN_TESTS);
