import { writeFileSync } from "node:fs";
import { flagReference } from "../dist/src/cli/flag-reference.js";

writeFileSync(new URL("../docs/flags.md", import.meta.url), flagReference());
