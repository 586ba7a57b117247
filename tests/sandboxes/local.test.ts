import { localProvider } from "../support/runner.js";
import { everySandbox } from "./suite.js";

everySandbox(async () => ({ provider: await localProvider(), image: null }));
