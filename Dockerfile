# One image for the service, the runners and the gateways, which is also the sandboxes' --sidecar-image.
# docs/cluster.md has more.
#
#   docker build --build-arg PRESET=codex -t REGISTRY/rollcage:TAG .

# Node 20.18 or later, the same in both. The second has a compiler, for when SQLite's binary cannot be downloaded.
ARG BASE_IMAGE=node:22-bookworm-slim
ARG BUILD_IMAGE=node:22-bookworm
# It has /bin/micromamba, which fetches a preset's own Python or Node.
ARG MICROMAMBA_IMAGE=mambaorg/micromamba:2

FROM ${MICROMAMBA_IMAGE} AS micromamba

FROM ${BUILD_IMAGE} AS packages
WORKDIR /app
COPY package.json package-lock.json ./
# Other installs bring a provider's SDK on first use, for which a pod may have no network.
RUN --mount=type=cache,target=/root/.npm for sdk in @e2b/code-interpreter @kubernetes/client-node dockerode; do \
    npm pkg set "dependencies.$sdk=$(node -p "require('./package.json').devDependencies['$sdk']")" || exit; done \
  && npm pkg delete devDependencies \
  && npm ci --omit=optional --ignore-scripts && npm rebuild better-sqlite3

FROM ${BUILD_IMAGE} AS build
COPY --from=micromamba /bin/micromamba /usr/local/bin/
WORKDIR /source
COPY package.json package-lock.json ./
RUN --mount=type=cache,target=/root/.npm npm ci --include=dev --ignore-scripts
COPY . .
RUN npm run build && mkdir /app && npm pack --ignore-scripts --silent && tar -xzf rollcage-*.tgz --strip-components 1 -C /app \
  && chmod -R a+rX /app && chmod a+x /app/dist/src/cli/main.js
# A bundled preset's name, or a file under configs/agents/.
ARG PRESET=builtin
RUN --mount=type=cache,target=/root/.cache/rollcage/agents node scripts/sidecar-image/assemble.mjs "$PRESET" /rollcage \
  && mv /rollcage/agent /agent

FROM ${BASE_IMAGE}
# What changes least comes first, so that a node pulls little for a new release.
COPY --from=packages /app/node_modules /app/node_modules
COPY --from=build /agent /rollcage/agent
COPY --from=build /rollcage /rollcage
COPY --from=build /app /app
ENV HOME=/home/rollcage
# A runner finds the preset in its cache. It can add no other, which no sandbox would have.
RUN ln -s /app/dist/src/cli/main.js /usr/local/bin/rollcage \
  && install -d -o 1000 -g 1000 $HOME $HOME/.cache $HOME/.cache/rollcage && mkdir $HOME/.cache/rollcage/agents \
  && ln -s /rollcage/agent "$HOME/.cache/rollcage/agents/$(node -p 'require("/rollcage/contents.json").build ?? "builtin"')"
USER 1000:1000
WORKDIR $HOME
ENTRYPOINT ["rollcage"]
