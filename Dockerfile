# The compiler runs on the builder's own architecture, and cross-compiles for any other.
FROM --platform=$BUILDPLATFORM rust:1.95-bookworm AS source
# It records the crates in the executable, where scanners look for them.
RUN cargo install --locked cargo-auditable@0.7.7
ARG TARGETARCH
RUN dpkg --add-architecture "$TARGETARCH" \
 && cpu=$(echo "$TARGETARCH" | sed 's/amd64/x86_64/; s/arm64/aarch64/') \
 && apt-get update \
 && apt-get install -y --no-install-recommends jq "musl-dev:$TARGETARCH" \
 && if [ "$TARGETARCH" != "$(dpkg --print-architecture)" ]; then \
      apt-get install -y --no-install-recommends "crossbuild-essential-$TARGETARCH"; \
    fi \
 && rustup target add "$cpu-unknown-linux-musl"
WORKDIR /src
COPY Cargo.toml Cargo.lock ./
COPY .ci/executable .ci/
COPY deploy/autoscaler/guard deploy/autoscaler/guard
COPY proto proto
COPY src src
COPY testbed testbed
COPY tests tests

FROM source AS build
ARG TARGETARCH
ARG COMMIT
RUN CSI_RESIZER_COMMIT=$COMMIT .ci/executable "$TARGETARCH" /csi-resizer && rm -r target

FROM source AS build-sidecar
ARG TARGETARCH
ARG COMMIT
RUN CSI_RESIZER_COMMIT=$COMMIT .ci/executable "$TARGETARCH" /csi-resizer --no-default-features && rm -r target

FROM scratch AS empty
ARG VERSION
ARG COMMIT
ARG SOURCE_URL
LABEL org.opencontainers.image.title="csi-resizer" \
      org.opencontainers.image.description="Kubernetes CSI sidecar that grows and modifies volumes" \
      org.opencontainers.image.licenses="Apache-2.0" \
      org.opencontainers.image.version="$VERSION" \
      org.opencontainers.image.revision="$COMMIT" \
      org.opencontainers.image.source="$SOURCE_URL"
# No USER: most drivers' sockets admit only root. It runs under any other UID too.
ENTRYPOINT ["/csi-resizer"]

# The sidecar and `doctor`, with no command line and no autoscaler.
FROM empty AS sidecar
COPY --from=build-sidecar /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY --from=build-sidecar /csi-resizer /csi-resizer

# The default. .ci/release builds this stage too, from its own executables.
FROM empty
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY --from=build /csi-resizer /csi-resizer
