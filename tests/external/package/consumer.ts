// A user's program. The test compiles it against the installed package, with every check on, and runs it.
import { type Episode, InputError, type Report, readEpisodes, report, run, startGateway } from "rollcage";

const recipe = "node_modules/rollcage/configs/quickstart.yaml";
const { run_id } = await run({ recipe, limit: 1, n: 1, name: "from the library" });

const episodes: Episode[] = [];
for await (const episode of readEpisodes({ run: run_id })) episodes.push(episode);
const trained: number[] = episodes.flatMap(({ trajectories }) => trajectories.flatMap((row) => row.response_mask));
const { figures }: Report = await report({ run: [run_id] });

// @ts-expect-error The options are typed.
const refusal = await startGateway({ engine_kind: "unheard of" }).catch((error: unknown) => error);

console.log(
  JSON.stringify({
    exported: trained.filter(Boolean).length,
    reported: figures.trained_tokens_per_episode,
    refused: refusal instanceof InputError,
  }),
);
