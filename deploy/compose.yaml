# Set CODE to the directory of your repositories, and RUN_AS to their owner's uid:gid. See docs/how-to/services.md.
# docker compose run --rm topicbus init     once, to pair
# docker compose up -d
name: topicbus

services:
  topicbus:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
      args:
        - AGENTS
        - EXTRAS
    user: ${RUN_AS:-1000:1000}
    # Agents' tools leave orphans, and something must reap them.
    init: true
    # With the same name in each new container, the followers of an earlier boot can be proved dead.
    hostname: topicbus
    restart: unless-stopped
    stop_grace_period: 30s
    environment:
      - TOPICBUS_ROOTS=/code
      - ANTHROPIC_API_KEY
    volumes:
      - home:/home/agent
      - ${CODE:-./code}:/code

volumes:
  home:
