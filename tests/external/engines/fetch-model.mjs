// Downloads the model before the tests start, so that they need no network.
import { modelFolder, TOKENIZER_FILES, WEIGHT_FILES } from "../../../dist/gateway/model/files.js";
import { byteProgress } from "../../../dist/src/observe/progress.js";

for (const files of [TOKENIZER_FILES, WEIGHT_FILES])
  await modelFolder("HuggingFaceTB/SmolLM2-135M-Instruct", files, byteProgress(), new AbortController().signal);
