# From the top of the repository:
#   docker buildx build --platform linux/amd64,linux/arm64 -f deploy/Dockerfile -t stream-engine .
FROM python:3.13-slim

ARG EXTRAS=web,kafka,cluster
RUN --mount=type=bind,target=/source,rw pip install --no-cache-dir "/source[${EXTRAS}]"

# By default numba reuses a compiled kernel only on the exact CPU model that it was compiled on, so the build
# machine's kernels would be of no use on any other. These are for a baseline that every CPU of the platform
# has. For more speed, name a CPU whose instructions all of your machines have, such as x86-64-v3 or cortex-a72.
ARG CPU=generic
ENV NUMBA_CPU_NAME=${CPU} NUMBA_CPU_FEATURES=""
RUN stream-engine warmup

RUN useradd --uid 10001 --home-dir /data stream-engine && install -d -o 10001 -g 10001 /data
USER 10001:10001
WORKDIR /data
VOLUME /data
EXPOSE 8080

ENTRYPOINT ["stream-engine"]
CMD ["--help"]
