# From the repository's root: docker build -f deploy/Dockerfile -t topicbus .
FROM python:3.12-slim AS build
COPY . /src
RUN python -m venv /opt/topicbus \
    && /opt/topicbus/bin/pip install --no-cache-dir --constraint /src/constraints.txt /src

FROM python:3.12-slim
# The npm packages of the agents to install: see docs/agents.md.
ARG AGENTS="@agentclientprotocol/claude-agent-acp"
COPY --from=node:22-slim /usr/local/bin/node /usr/local/bin/node
COPY --from=node:22-slim /usr/local/lib/node_modules /usr/local/lib/node_modules
RUN apt-get update && apt-get install -y --no-install-recommends git && rm -rf /var/lib/apt/lists/* \
    && ln -s ../lib/node_modules/npm/bin/npm-cli.js /usr/local/bin/npm \
    && npm install -g $AGENTS \
    && useradd --create-home --uid 1000 agent
COPY --from=build /opt/topicbus /opt/topicbus
ENV PATH=/opt/topicbus/bin:$PATH TOPICBUS_HOME=/home/agent/topicbus
USER agent
WORKDIR /code
ENTRYPOINT ["topicbus"]
CMD ["up"]
