// Downloads models before a suite starts, so that its tests need no network. The name `default` is the default model.
import { modelFolder, TOKENIZER_FILES, WEIGHT_FILES } from "../dist/gateway/model/files.js";
import { byteProgress } from "../dist/src/observe/progress.js";
import { DEFAULT_MODEL } from "../dist/src/settings/model.js";

/** Rollcage needs none of these, but the engine behind the shim does. */
const PROCESSOR_FILES = { name: "processor", pattern: /^(pre)?processor_config\.json$/ };

for (const name of process.argv.slice(2))
  for (const files of [TOKENIZER_FILES, WEIGHT_FILES, PROCESSOR_FILES])
    await modelFolder(name === "default" ? DEFAULT_MODEL : name, files, byteProgress(), new AbortController().signal);
