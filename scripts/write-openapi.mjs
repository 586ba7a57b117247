import { writeFileSync } from "node:fs";
import { openApiDocument } from "../dist/src/app/openapi.js";

writeFileSync(new URL("../docs/openapi.json", import.meta.url), `${JSON.stringify(openApiDocument(), null, 1)}\n`);
