# From the repository root: docker build -f deploy/Dockerfile -t weir:0.2.0 .

# The slim image lacks the C++ compiler, make and Perl modules that librdkafka and OpenSSL need.
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --release --locked --package weir --bin weir && cp target/release/weir /weir

FROM debian:bookworm-slim
# Connectors verify TLS servers with these CA certificates. Debian removes old versions, so a pin would break the build.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 weir \
    && useradd --uid 10001 --gid weir --home-dir /var/lib/weir --no-create-home --shell /usr/sbin/nologin weir \
    && install -d -o weir -g weir -m 0750 /var/lib/weir \
    && install -d /etc/weir/specs
COPY --from=build /weir /usr/local/bin/weir
COPY --chmod=644 deploy/weir.toml /etc/weir/weir.toml

# An environment variable, so that client commands run with `docker exec` also find the state directory.
ENV WEIR_LISTEN=0.0.0.0:9347 WEIR_STATE=/var/lib/weir/state
# A numeric user id, because Kubernetes cannot verify that a user name is not root.
USER 10001:10001
WORKDIR /var/lib/weir
VOLUME /var/lib/weir
EXPOSE 9347
HEALTHCHECK --start-period=1m CMD ["weir", "status", "--retry-for", "1s"]
ENTRYPOINT ["weir"]
CMD ["serve", "--config", "/etc/weir/weir.toml", "/etc/weir/specs"]
