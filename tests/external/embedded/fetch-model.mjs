// Downloads the default model before the tests start, so that they need no network.
import { modelFolder, TOKENIZER_FILES, WEIGHT_FILES } from "../../../dist/gateway/model/files.js";
import { byteProgress } from "../../../dist/src/observe/progress.js";
import { DEFAULT_MODEL } from "../../../dist/src/settings/model.js";

for (const files of [TOKENIZER_FILES, WEIGHT_FILES])
  await modelFolder(DEFAULT_MODEL, files, byteProgress(), new AbortController().signal);
