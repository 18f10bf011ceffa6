# One of several machines that share a store. It adds to compose.yaml. See docs/how-to/failover.md.
# In .env, set MACHINE, ADVERTISE (this machine's address:7465) and TOPICBUS_STORE, and `chmod 600 .env`.
# docker compose -f compose.yaml -f compose.failover.yaml run --rm topicbus init
# docker compose -f compose.yaml -f compose.failover.yaml up -d
services:
  topicbus:
    build:
      args:
        EXTRAS: postgres${EXTRAS:+,$EXTRAS}
    hostname: ${MACHINE:?Give this machine a name of its own}
    environment:
      - TOPICBUS_STORE=${TOPICBUS_STORE:?Set the URL of the database}
      - TOPICBUS_MACHINE=${MACHINE}
      - TOPICBUS_LISTEN=0.0.0.0:7465
      # The container's own addresses are of no use to another machine.
      - TOPICBUS_ADVERTISE=${ADVERTISE:?Set the address and port at which others reach this machine}
    ports:
      - "7465:7465"
