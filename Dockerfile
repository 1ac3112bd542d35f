# The same image as `make image`, for those who build with Docker.
FROM rust:1.100-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo rustc --locked --release -p coroner --bin coroner -- -C target-feature=+crt-static \
 && cargo rustc --locked --release -p coroner-agent --bin coroner-agent -- -C target-feature=+crt-static

FROM scratch
COPY --from=build /src/target/release/coroner /src/target/release/coroner-agent /
ENV PATH=/
USER 65532:65532
ENTRYPOINT ["/coroner"]
