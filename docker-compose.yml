# echo "REDIS_PASSWORD=$(openssl rand -hex 24)" >> .env
# docker compose up --build --detach --scale worker=3
# See docs/docker.md.

x-fleet: &fleet
  build: .
  init: true # Reaps the children of process=True tools and of MCP servers.
  restart: unless-stopped
  # Longer than TOOLFLEET_CALL_TIMEOUT, and than any tool's own: a call that may not repeat runs to its end.
  stop_grace_period: 330s
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  depends_on:
    redis:
      condition: service_healthy

x-redis-url: &redis-url redis://:${REDIS_PASSWORD:?put it in .env, as docs/docker.md shows}@redis:6379/0

services:
  redis:
    image: redis:7-alpine
    user: redis
    restart: unless-stopped
    command:
      - redis-server
      - --port
      - "6379"
      - --requirepass
      - ${REDIS_PASSWORD:?put it in .env, as docs/docker.md shows}
      - --appendonly
      - "yes"
      # With less, a power cut can forget that a call ran.
      - --appendfsync
      - always
      # With no limit, Redis would take all of the host's memory before it refused a submit.
      - --maxmemory
      - ${REDIS_MAXMEMORY:-1gb}
      - --maxmemory-policy
      - noeviction
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?put it in .env, as docs/docker.md shows}
    volumes:
      - ledger:/data
    healthcheck:
      # redis-cli exits 0 on an error reply too, such as LOADING.
      test: ["CMD-SHELL", "redis-cli -p 6379 ping | grep -q PONG"]
      interval: 5s
      timeout: 3s
      retries: 5
      start_period: 60s

  worker:
    <<: *fleet
    command: [toolfleet, worker]
    environment:
      TOOLFLEET_URL: *redis-url
      TOOLFLEET_TOOLS: ${TOOLFLEET_TOOLS:-shop:registry}
      TOOLFLEET_CALL_TIMEOUT: "300"
      TOOLFLEET_WEBHOOK_ALLOW: ${TOOLFLEET_WEBHOOK_ALLOW:-}
      TOOLFLEET_WEBHOOK_SECRET: ${TOOLFLEET_WEBHOOK_SECRET:-}
      TOOLFLEET_APPROVAL_WEBHOOK: ${TOOLFLEET_APPROVAL_WEBHOOK:-}
    healthcheck:
      test: [CMD, toolfleet, ping]
      interval: 30s
      timeout: 15s
      retries: 3
      start_period: 30s

  gateway:
    <<: *fleet
    command: [toolfleet, serve, --host, 0.0.0.0, --port, "8000"]
    environment:
      TOOLFLEET_URL: *redis-url
    ports:
      - 127.0.0.1:${GATEWAY_PORT:-8000}:8000
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - >-
          import http.client, sys;
          gateway = http.client.HTTPConnection('127.0.0.1', 8000);
          gateway.request('GET', '/healthz');
          sys.exit(gateway.getresponse().status != 200)
      interval: 10s
      timeout: 10s
      retries: 3
      start_period: 30s

volumes:
  ledger:
