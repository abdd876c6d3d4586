# Builds for the builder's own architecture, so `--platform linux/arm64` needs no change here.
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY Cargo.toml Cargo.lock ./
COPY proto proto
COPY src src
COPY testbed testbed
COPY tests tests
# Static, with its relocations packed, which saves a megabyte of memory. `cargo benchmark` builds it the same way.
RUN cargo rustc --release --locked --bin csi-resizer -- \
      -C target-feature=+crt-static -C link-arg=-Wl,-z,pack-relative-relocs \
 && cp target/release/csi-resizer /csi-resizer \
 && rm -r target

FROM scratch
LABEL org.opencontainers.image.title="csi-resizer" org.opencontainers.image.licenses="Apache-2.0"
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY --from=build /csi-resizer /csi-resizer
# No USER: most drivers' sockets admit only root. It runs under any other UID too.
ENTRYPOINT ["/csi-resizer"]
