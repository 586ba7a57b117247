// An episode's set-up, from its session's settings and its run's.

import { digestOf } from "../../common/digest.js";
import type { SessionSettings } from "../../gateway/store/store.js";
import type { RunFacts, Setup } from "./facts.js";

const VERIFIER_SETTINGS = ["verifier_urls", "resources_servers", "grader_modules", "grader_env", "fresh_grading"];

const known = new Map<string, Setup>();

function shared(setup: Setup): Setup {
  const key = JSON.stringify(setup);
  const first = known.get(key) ?? setup;
  known.set(key, first);
  return first;
}

export function sessionSetup(settings: Partial<SessionSettings>): Setup {
  const { model = null, fingerprint = null, template = null, sampling = null, limits = null } = settings;
  const logprobsMode = settings.logprobs_mode ?? null;
  return shared({ model, fingerprint, template, agent: null, verifiers: null, sampling, limits, logprobsMode });
}

/** Gives a function that adds what only the run knows to a session's set-up, or stands in for a missing one. */
export function runSetups({ settings }: RunFacts): (ofSession: Setup | undefined) => Setup {
  const agent = settings.agent === undefined ? null : digestOf(settings.agent);
  const verifiers = digestOf(VERIFIER_SETTINGS.map((name) => settings[name]));
  const fallback = sessionSetup(settings);
  const joined = new Map<Setup, Setup>();
  return (ofSession = fallback) => {
    const setup = joined.get(ofSession) ?? shared({ ...ofSession, agent, verifiers });
    joined.set(ofSession, setup);
    return setup;
  };
}
