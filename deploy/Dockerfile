# cronfan with the billing example. Build it from the repository's root:
#   docker build --file deploy/Dockerfile --tag cronfan-billing:0.1.0 .
# The base must be Debian-like, with Python 3.11 or newer and its venv module.
ARG BASE_IMAGE=python:3.13-slim

FROM ${BASE_IMAGE} AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY shared shared
COPY scheduler scheduler
COPY worker worker
COPY tools tools
RUN python3 -m venv /opt/cronfan \
    && /opt/cronfan/bin/pip install --no-cache-dir --constraint constraints.txt '.[all]'

FROM ${BASE_IMAGE}
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /tmp cronfan
COPY --from=build /opt/cronfan /opt/cronfan
ENV PATH=/opt/cronfan/bin:$PATH PYTHONUNBUFFERED=1

# For your own jobs, change these three lines.
WORKDIR /app
COPY examples/billing ./
ENV CRONFAN_APP=billing:app

# By number, so that Kubernetes can tell that it is not root.
USER 10001:10001
CMD ["cronfan", "worker"]
