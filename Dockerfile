# Debian, since Temporal's native core needs glibc.
FROM node:24.11.1-bookworm-slim AS build
WORKDIR /app
COPY package.json package-lock.json ./
RUN npm ci --ignore-scripts
COPY tsconfig.json ./
COPY scripts scripts
COPY src src
RUN node scripts/build.js && npm prune --omit=dev --ignore-scripts
# The pinned release from Helm's makers, checked against their checksum.
RUN cp "$(node --input-type=module -e "console.log(await (await import('./dist/programs/find.js')).findProgram('helm'))")" helm

FROM node:24.11.1-bookworm-slim
# The native core reads the system's roots when it connects to Temporal Cloud.
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates && rm -rf /var/lib/apt/lists/*
WORKDIR /app
COPY --from=build /app/package.json ./
COPY --from=build /app/node_modules node_modules
COPY --from=build /app/dist dist
COPY --from=build /app/helm /usr/local/bin/helm
ENV NODE_ENV=production SLIPWAY_HEALTH_ADDRESS=0.0.0.0:8080
USER 1000:1000
HEALTHCHECK --interval=5s --timeout=5s --start-period=30s \
  CMD ["node", "-e", "fetch('http://127.0.0.1:8080/readyz').then((r) => process.exit(r.ok ? 0 : 1))"]
ENTRYPOINT ["node", "dist/cli/main.js"]
CMD ["worker"]
