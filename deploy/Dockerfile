# Build from the repository root: docker build -f deploy/Dockerfile -t REGISTRY/understudy:0.1.0 .
FROM rust:1.100-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --workspace --exclude xtask --exclude understudy-lab \
 && mkdir /binaries \
 && find target/release -maxdepth 1 -type f -executable -exec cp {} /binaries \;

FROM debian:bookworm-slim
# Creating an HTTP client fails without CA certificates, even if it never uses TLS.
RUN apt-get update \
 && apt-get install --yes --no-install-recommends ca-certificates \
 && rm -rf /var/lib/apt/lists/* \
 && install -d -o 65532 -g 65532 /var/lib/understudy
COPY --from=build /binaries/ /usr/local/bin/
USER 65532:65532
WORKDIR /var/lib/understudy
EXPOSE 9466
CMD ["runner", "serve", "--listen", "0.0.0.0:9466"]
