import { availableParallelism } from "node:os";
import { Mutex } from "async-mutex";
import type { LlamaContextSequence, LlamaGrammarEvaluationState, Token } from "node-llama-cpp";
import { importOptional } from "../../../common/install/optional.js";
import { promptDigest } from "../../turn/digests.js";
import type { FinishReason } from "../../turn/types.js";
import { type Engine, type EngineRequest, freshSeed, type TokenSink } from "../engine.js";
import { grammarFor } from "./grammar.js";

export interface EmbeddedOptions {
  readonly modelName: string;
  readonly ggufPath: string;
  readonly contextLength: number;
}

/** Conversations whose prompts stay cached. Each takes the context's full length. */
const SEQUENCES = 4;
/** A prompt is read in steps, so that a cancelled one stops soon. */
const PREFILL_STEP = 256;

async function generateOn(
  sequence: LlamaContextSequence,
  request: EngineRequest,
  sink: TokenSink,
  signal: AbortSignal,
  grammar: LlamaGrammarEvaluationState | undefined,
): Promise<FinishReason> {
  const { sampling, stopIds } = request;
  const prompt = Array.from(request.promptIds) as Token[];
  const allButLast = prompt.slice(0, -1);
  // Only a common prefix is reused: shifting cached tokens would change their context.
  await sequence.adaptStateToTokens(allButLast, false);
  for (let at = sequence.nextTokenIndex; at < allButLast.length; at += PREFILL_STEP) {
    signal.throwIfAborted();
    await sequence.evaluateWithoutGeneratingNewTokens(allButLast.slice(at, at + PREFILL_STEP));
  }

  const steps = sequence.evaluateWithMetadata(
    prompt.slice(-1),
    { confidence: true },
    {
      temperature: sampling.temperature,
      topP: sampling.top_p,
      topK: Math.max(sampling.top_k, 0),
      minP: 0,
      seed: freshSeed(),
      yieldEogToken: true,
      ...(grammar && { grammarEvaluationState: grammar }),
    },
  );
  let count = 0;
  for await (const { token, confidence } of steps) {
    signal.throwIfAborted();
    // From the runtime's own record of its context.
    if (count++ === 0) sink.notePrompt(promptDigest(JSON.stringify(sequence.contextTokens)));
    // A grammar can end on any token that the runtime takes for an end, and nothing may follow that.
    if (grammar && sequence.model.isEogToken(token) && !stopIds.includes(token)) return "stop";
    sink.push({ ids: [token], logprobs: [Math.log(confidence)] });
    if (stopIds.includes(token)) return "stop";
    if (count === sampling.max_tokens) return "length";
  }
  throw new Error("llama.cpp stopped with no end token");
}

/** Runs a model on the CPU with llama.cpp, inside this process. */
export async function startEmbedded({ modelName, ggufPath, contextLength }: EmbeddedOptions): Promise<Engine> {
  const runtime = await importOptional<typeof import("node-llama-cpp")>("node-llama-cpp");
  const threads = availableParallelism();
  const llama = await runtime.getLlama({
    gpu: false,
    build: "never",
    logLevel: runtime.LlamaLogLevel.error,
    maxThreads: threads,
  });
  const model = await llama.loadModel({ modelPath: ggufPath });
  const context = await model.createContext({
    // The runtime keeps one position free, and would otherwise drop the oldest tokens to make room.
    contextSize: contextLength + 1,
    sequences: SEQUENCES,
    threads: Math.min(threads, llama.cpuMathCores),
  });
  const sequences = Array.from({ length: SEQUENCES }, () => context.getSequence());
  // When sequences share a batch, the runtime now and then samples one of them from another's logits.
  const oneAtATime = new Mutex();
  let cachedUnder: EngineRequest["cacheSalt"];

  /** A cache that the prompt extends, or else the least recently used. */
  const sequenceFor = (promptIds: Uint32Array): LlamaContextSequence => {
    const prompt = Array.from(promptIds) as Token[];
    const kept = (sequence: LlamaContextSequence): number => {
      const shared = sequence.compareContextTokens(prompt).firstDifferentIndex;
      return shared === sequence.nextTokenIndex ? shared : 0;
    };
    const best = sequences.reduce((a, b) => (kept(b) > kept(a) ? b : a));
    sequences.push(...sequences.splice(sequences.indexOf(best), 1));
    return best;
  };

  return {
    modelName,
    contextLength,
    saltsCache: true,
    takesSchema: true,
    // Greedy sampling skips the samplers, so nothing has been applied.
    logprobsMode: ({ temperature }) => (temperature === 0 ? "raw_logprobs" : "processed_logprobs"),
    generate: (request, sink, signal) =>
      oneAtATime.runExclusive(async () => {
        signal.throwIfAborted();
        if (request.cacheSalt !== cachedUnder) for (const sequence of sequences) await sequence.clearHistory();
        cachedUnder = request.cacheSalt;
        const grammar = request.schema && (await grammarFor(llama, request.schema));
        const state = grammar && new runtime.LlamaGrammarEvaluationState({ model, grammar });
        return generateOn(sequenceFor(request.promptIds), request, sink, signal, state);
      }),
    close: () => oneAtATime.runExclusive(() => llama.dispose()),
  };
}
