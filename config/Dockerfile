# From the top of the repository: docker build -f config/Dockerfile -t ringkv .
FROM rust:1.95-bookworm AS build
WORKDIR /build
COPY Cargo.toml Cargo.lock README.md ./
COPY sim sim
COPY src src
RUN cargo build --release --locked --bin ringkv

FROM debian:bookworm-slim
COPY --from=build /build/target/release/ringkv /usr/local/bin/
RUN install -d -o 7400 -g 7400 /data
USER 7400:7400
VOLUME /data
ENV RINGKV_DATA_DIR=/data/node RINGKV_HTTP=0.0.0.0:7400 RINGKV_QUIC=0.0.0.0:7400
EXPOSE 7400/tcp 7400/udp
ENTRYPOINT ["ringkv"]
# It needs RINGKV_ADVERTISE, and RINGKV_SECRET if it is to join.
CMD ["serve"]
