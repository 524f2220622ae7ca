FROM rust:1.95-trixie AS build
WORKDIR /src
COPY . .
# A cache mount is not part of the layer, so the binary is copied out of it.
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target,sharing=locked \
    cargo build --profile dist --locked --package stepwell && cp target/dist/stepwell /stepwell

FROM debian:trixie-slim
# curl is for health checks.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 stepwell \
    && useradd --uid 10001 --gid 10001 --no-create-home --shell /usr/sbin/nologin stepwell

# A new volume takes the owner and mode of the folder it is mounted on. So nothing needs root to prepare them.
RUN install -d -o stepwell -g stepwell -m 0700 \
    /etc/stepwell /etc/stepwell/admin /etc/stepwell/nats /etc/stepwell/grafana \
    /etc/stepwell/ingress /etc/stepwell/scheduler /etc/stepwell/executor /etc/stepwell/recorder \
    /data/nats-1 /data/nats-2 /data/nats-3 /backups

COPY --from=build /stepwell /usr/local/bin/stepwell
USER 10001:10001
ENV STEPWELL_LISTEN=0.0.0.0:7400 STEPWELL_METRICS_LISTEN=0.0.0.0:7401
EXPOSE 7400 7401
ENTRYPOINT ["stepwell"]
CMD ["--help"]
