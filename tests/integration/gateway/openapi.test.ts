import { expect, test } from "vitest";
import { addFleetRoutes } from "../../../src/app/fleet.js";
import { openApiDocument } from "../../../src/app/openapi.js";
import { addHealthRoute } from "../../../src/rollouts/health.js";
import { addLogprobCheckRoute } from "../../../src/rollouts/logprob-checks.js";
import { addRolloutRoutes } from "../../../src/rollouts/routes.js";
import { startTestGateway } from "../../support/gateway.js";

test("the OpenAPI document lists every route of the gateway and the rollout service, and no other", async () => {
  const served = new Set(["GET /metrics"]);
  await startTestGateway({
    addRoutes(app) {
      addRolloutRoutes(app, (_, next) => next(), {});
      addFleetRoutes(app, (_, next) => next());
      addLogprobCheckRoute(app, (_, next) => next());
      addHealthRoute(app, (_, next) => next());
      // The routes with a wildcard are the vendors' own.
      for (const { method, path } of app.routes)
        if (!path.includes("*")) served.add(`${method} ${path.replace(/:id(\{.*\})?/, "{id}")}`);
    },
  });
  const documented = Object.entries(openApiDocument().paths).flatMap(([path, methods]) =>
    Object.keys(methods).map((method) => `${method.toUpperCase()} ${path}`),
  );
  expect(served).toEqual(new Set(documented));
});
