// Downloads the models before the tests start, so that they need no network.
import { modelFolder, TOKENIZER_FILES, WEIGHT_FILES } from "../../../dist/gateway/model/files.js";
import { byteProgress } from "../../../dist/src/observe/progress.js";
import { DEFAULT_MODEL } from "../../../dist/src/settings/model.js";

for (const model of [DEFAULT_MODEL, "ibm-granite/granite-3.1-1b-a400m-instruct"])
  for (const files of [TOKENIZER_FILES, WEIGHT_FILES])
    await modelFolder(model, files, byteProgress(), new AbortController().signal);
