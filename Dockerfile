ARG BUILDER=rust:1.95-bookworm
ARG BASE=debian:bookworm-slim

FROM ${BUILDER} AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked -p hearthgate -p hearthgate-shim

FROM ${BASE}
# Trust roots, for HTTP upstreams and OpenZiti.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /source/target/release/hearthgate /source/target/release/hearthgate-shim /usr/local/bin/
RUN useradd --uid 10001 --no-create-home --home-dir /var/lib/hearthgate --shell /usr/sbin/nologin hearthgate \
 && install -d -m 700 -o hearthgate -g hearthgate /var/lib/hearthgate
# The config is /etc/hearthgate/config.toml, if one is mounted, and the ledger is in /var/lib/hearthgate.
ENV XDG_CONFIG_HOME=/etc XDG_STATE_HOME=/var/lib
USER 10001:10001
VOLUME /var/lib/hearthgate
ENTRYPOINT ["hearthgate"]
CMD ["run"]
