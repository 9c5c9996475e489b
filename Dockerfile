# Debian, since Temporal's native core needs glibc.
FROM node:24.11.1-bookworm-slim AS build
WORKDIR /app
COPY package.json package-lock.json ./
RUN npm ci --ignore-scripts
COPY tsconfig.json ./
COPY scripts scripts
COPY src src
RUN node scripts/build.js && npm prune --omit=dev --ignore-scripts && node scripts/image-root.js /image

FROM node:24.11.1-bookworm-slim
ARG REVISION
LABEL org.opencontainers.image.title=slipway org.opencontainers.image.licenses=Apache-2.0 \
  org.opencontainers.image.revision=$REVISION
COPY --from=build /image /
WORKDIR /app
# The heap follows the container's memory limit. The rest is for Temporal's native core.
ENV NODE_ENV=production NODE_OPTIONS=--max-old-space-size-percentage=75 SLIPWAY_HEALTH_ADDRESS=0.0.0.0:8080
USER 1000:1000
HEALTHCHECK --interval=5s --timeout=5s --start-period=30s \
  CMD ["node", "-e", "fetch('http://127.0.0.1:8080/readyz').then((r) => process.exit(r.ok ? 0 : 1))"]
ENTRYPOINT ["node", "dist/cli/main.js"]
CMD ["worker"]
