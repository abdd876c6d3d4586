# The compiler runs on the builder's own architecture, and cross-compiles for any other.
FROM --platform=$BUILDPLATFORM rust:1.95-bookworm AS build
# It records the crates in the executable, where scanners look for them.
RUN cargo install --locked cargo-auditable@0.7.7
ARG TARGETARCH
RUN echo "$TARGETARCH" | sed 's/amd64/x86_64/; s/arm64/aarch64/' >/cpu \
 && if [ "$TARGETARCH" != "$(dpkg --print-architecture)" ]; then \
      apt-get update \
      && apt-get install -y --no-install-recommends "crossbuild-essential-$TARGETARCH" \
      && rustup target add "$(cat /cpu)-unknown-linux-gnu"; \
    fi
WORKDIR /src
COPY Cargo.toml Cargo.lock ./
COPY proto proto
COPY src src
COPY testbed testbed
COPY tests tests
ARG COMMIT
# Static, with its relocations packed, which saves a megabyte of memory. `cargo benchmark` links it the same way.
# The variables are set as in .ci/release, so that both give the same bytes.
RUN target=$(cat /cpu)-unknown-linux-gnu \
 && SOURCE_DATE_EPOCH=0 CFLAGS=-DOPENSSL_NO_VALGRIND_CHECK CSI_RESIZER_COMMIT=$COMMIT \
    RUSTFLAGS="--remap-path-prefix=$CARGO_HOME=/cargo --remap-path-prefix=/src/target=/target" \
    cargo auditable rustc --release --locked --bin csi-resizer --target "$target" \
      --config "target.$target.linker='$(cat /cpu)-linux-gnu-gcc'" -- \
      -C target-feature=+crt-static -C link-arg=-Wl,-z,pack-relative-relocs \
 && cp "target/$target/release/csi-resizer" /csi-resizer \
 && rm -r target

# .ci/release builds this stage too, from its own executables.
FROM scratch
ARG VERSION
ARG COMMIT
ARG SOURCE_URL
LABEL org.opencontainers.image.title="csi-resizer" \
      org.opencontainers.image.description="Kubernetes CSI sidecar that grows and modifies volumes" \
      org.opencontainers.image.licenses="Apache-2.0" \
      org.opencontainers.image.version="$VERSION" \
      org.opencontainers.image.revision="$COMMIT" \
      org.opencontainers.image.source="$SOURCE_URL"
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY --from=build /csi-resizer /csi-resizer
# No USER: most drivers' sockets admit only root. It runs under any other UID too.
ENTRYPOINT ["/csi-resizer"]
