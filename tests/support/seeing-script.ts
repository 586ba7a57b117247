// A scripted model that is shown images, and its rows as text.
import { startSession } from "./gateway.js";
import { textOf } from "./model.js";
import { connectTo } from "./sampling.js";
import { startServer } from "./servers.js";
import { writeToyModel } from "./toy-model.js";

/** `double` has the settings of the engine's double, and `options` those of the gateway. */
export async function startSeeingScript(policy = () => "Fine.", { double, ...options } = {}) {
  const server = await startServer("vllm-generate", { policy, context: 300_000, ...double });
  const modelFolder = writeToyModel({ sees: true });
  const gateway = await startSession({ client: await connectTo(server), modelFolder, ...options });

  /** Each row, with `<5>` for an image of that width. That tells them apart even where an agent encodes one anew. */
  const shownTexts = ({ session_id, trajectories }) =>
    trajectories.map(({ prompt_ids, response_ids, images = [] }) => {
      const ids = [...prompt_ids, ...response_ids];
      const before = (at) => textOf(ids.slice(images[at - 1]?.end, images[at]?.start));
      const widths = images.map(({ digest }) => gateway.store.images.get(session_id, digest).width);
      return widths.map((width, at) => `${before(at)}<${width}>`).join("") + before(images.length);
    });
  return { ...gateway, shownTexts };
}
