# Berth's own image. From the repository's root: docker build --file packaging/Dockerfile --tag berth .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked

FROM debian:bookworm-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/target/release/berth /usr/local/bin/
ENV HOME=/tmp
USER 65532
ENTRYPOINT ["berth"]
