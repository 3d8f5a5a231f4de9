FROM python:3.12-slim-bookworm AS build
WORKDIR /src
COPY pyproject.toml hatch_build.py README.md ./
COPY api_schemas api_schemas
COPY examples examples
COPY service service
ARG EXTRAS=""
RUN python -m venv /opt/lowerdeck && /opt/lowerdeck/bin/pip install --no-cache-dir ".$EXTRAS"

FROM python:3.12-slim-bookworm
# libseccomp2 builds the sandbox's filter. tini reaps what a killed worker leaves behind.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libseccomp2 tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --no-create-home --shell /usr/sbin/nologin lowerdeck \
    && install --directory --owner lowerdeck /data
COPY --from=build /opt/lowerdeck /opt/lowerdeck

# The container listens on all of its addresses, so it needs LOWERDECK_API_KEYS or LOWERDECK_PUBLIC.
# It answers only to localhost until other names are allowed.
ENV PATH=/opt/lowerdeck/bin:$PATH \
    LOWERDECK_HOST=0.0.0.0 \
    LOWERDECK_DATA_DIR=/data \
    LOWERDECK_PORT=8000 \
    LOWERDECK_ALLOWED_HOSTS=localhost
USER 10001
EXPOSE 8000
HEALTHCHECK --interval=15s --timeout=5s --start-period=30s \
    CMD ["python", "-c", "import httpx, os; httpx.get(f'http://127.0.0.1:{os.environ[\"LOWERDECK_PORT\"]}/healthz', trust_env=False).raise_for_status()"]
ENTRYPOINT ["tini", "--", "lowerdeck"]
CMD ["serve"]
