# From the repository's root: docker build -f deploy/Dockerfile -t topicbus .
FROM python:3.12-slim-bookworm AS build
# "voice" adds the transcription of voice notes: see docs/how-to/voice.md.
ARG EXTRAS=""
COPY . /src
# topicbus-image tells topicbus that an extra is added by building again.
RUN python -m venv /opt/topicbus \
    && /opt/topicbus/bin/pip install --no-cache-dir --constraint /src/constraints.txt "/src${EXTRAS:+[$EXTRAS]}" \
    && touch /opt/topicbus/topicbus-image

# The agents need Node 22.19 or later.
FROM node:24-bookworm-slim AS node

FROM python:3.12-slim-bookworm
# The npm packages of the agents to install: see docs/reference/agents.md.
ARG AGENTS="@agentclientprotocol/claude-agent-acp"
COPY --from=node /usr/local/bin/node /usr/local/bin/node
COPY --from=node /usr/local/lib/node_modules /usr/local/lib/node_modules
# Any uid may run this image. So anyone may write the home, git trusts repositories whoever owns them, and
# libnss-unknown makes up the passwd entry without which ssh does not start.
RUN useradd --create-home --uid 1000 --shell /bin/bash agent \
    && chmod 1777 /home/agent \
    && install -d -m 1777 /code \
    && ln -s /home/agent/.ssh /root/.ssh \
    && apt-get update \
    && apt-get install -y --no-install-recommends git libnss-unknown openssh-client \
    && rm -rf /var/lib/apt/lists/* \
    && git config --system safe.directory '*'
RUN ln -s ../lib/node_modules/npm/bin/npm-cli.js /usr/local/bin/npm \
    && ln -s ../lib/node_modules/npm/bin/npx-cli.js /usr/local/bin/npx \
    && npm install -g $AGENTS \
    && npm cache clean --force
COPY --from=build /opt/topicbus /opt/topicbus
# HOME is set only now, so that the build leaves nothing of root's there, such as npm's cache.
ENV PATH=/opt/topicbus/bin:$PATH \
    HOME=/home/agent \
    NSS_UNKNOWN_HOME=/home/agent \
    SHELL=/bin/bash \
    TOPICBUS_HOME=/home/agent/topicbus
USER 1000:1000
WORKDIR /code
ENTRYPOINT ["topicbus"]
CMD ["up"]
