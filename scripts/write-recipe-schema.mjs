import { writeFileSync } from "node:fs";
import { recipeSchema } from "../dist/src/settings/recipe-schema.js";

writeFileSync(
  new URL("../configs/recipe.schema.json", import.meta.url),
  `${JSON.stringify(recipeSchema(), null, 1)}\n`,
);
