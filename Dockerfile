# docs/deployment.md says how to run this image, and what has been checked.

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target \
    cargo build --release --locked -p lockstep-cli && cp target/release/lockstep /lockstep

FROM python:3.13-slim-bookworm AS nvrtc
# For a CUDA 12 driver, give nvidia-cuda-nvrtc-cu12.
ARG NVRTC=nvidia-cuda-nvrtc==13.5.79
RUN pip install --no-cache-dir --no-deps --target /wheel "$NVRTC" \
    && mkdir -p /cuda/lib \
    && cp /wheel/nvidia/*/lib/libnvrtc.so.* /wheel/nvidia/*/lib/libnvrtc-builtins.so.* /cuda/lib \
    && cp -r /wheel/*.dist-info /cuda

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates libvulkan1 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --create-home lockstep \
    && install -d -o lockstep -g lockstep /cache /cache/huggingface
# One of the places where the CUDA backend looks.
COPY --from=nvrtc /cuda /opt/cuda
COPY --from=build /lockstep /usr/local/bin/lockstep
COPY LICENSE-APACHE LICENSE-MIT /usr/share/doc/lockstep/

# Models go to /cache/huggingface, and compiled kernels to /cache/lockstep.
ENV XDG_CACHE_HOME=/cache
VOLUME /cache
# What NVIDIA's container toolkit mounts of the host's driver. Vulkan is under "graphics".
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility,graphics
# A number, because Kubernetes cannot check runAsNonRoot against a name.
USER 10001
EXPOSE 8000
ENTRYPOINT ["lockstep", "serve", "--host", "0.0.0.0"]
CMD ["--help"]
