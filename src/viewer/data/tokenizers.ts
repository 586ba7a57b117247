import { modelFolder, TOKENIZER_FILES } from "../../../gateway/model/files.js";
import { Tokenizer } from "../../../gateway/model/tokenizer.js";
import { readTokenizerFile } from "../../../gateway/model/tokenizer-file.js";

/** Opens tokenizers from folders and from the cache. A store names its models, so it must not cause a download. */
export class Tokenizers {
  private readonly opened = new Map<string, Tokenizer>();

  /** `override` is a folder that stands in for every model. */
  constructor(private readonly override: string | undefined) {}

  /** Null when its files are not at hand. */
  async of(model: string | null): Promise<Tokenizer | null> {
    const folder = this.override ?? (model === null ? null : await folderAtHand(model));
    if (folder === null) return null;
    const tokenizer = this.opened.get(folder) ?? new Tokenizer(await readTokenizerFile(folder));
    this.opened.set(folder, tokenizer);
    return tokenizer;
  }
}

/** A download that is cancelled from the start sends nothing. */
const folderAtHand = (model: string): Promise<string | null> =>
  modelFolder(model, TOKENIZER_FILES, () => undefined, AbortSignal.abort()).catch(() => null);
