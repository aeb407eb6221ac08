# Two servers behind nginx, a worker, and PostgreSQL.
# Untested: it has never been run. See docs/deployment.md.

x-lastspoke: &lastspoke
  build: .
  restart: unless-stopped
  stop_grace_period: 40s # more than --drain
  depends_on:
    postgres:
      condition: service_healthy
  environment:
    LASTSPOKE_DB: postgresql://lastspoke@postgres/lastspoke
    PGPASSWORD: ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD}
    FORWARDED_ALLOW_IPS: "*" # only nginx can reach the servers
    LASTSPOKE_MODEL:
    OPENAI_API_KEY:
    OPENAI_BASE_URL:
    ANTHROPIC_API_KEY:

x-server: &server
  <<: *lastspoke
  command: serve --host 0.0.0.0 --no-background
  healthcheck:
    test:
      - CMD
      - python
      - -c
      - import urllib.request; urllib.request.urlopen("http://127.0.0.1:8000/readyz")
    interval: 10s

services:
  server-1: *server
  server-2: *server

  worker:
    <<: *lastspoke
    command: worker

  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: lastspoke
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: pg_isready --host 127.0.0.1 --username lastspoke
      interval: 2s
      retries: 30

  nginx:
    image: nginx:stable
    restart: unless-stopped
    depends_on: [server-1, server-2]
    ports:
      - 127.0.0.1:8000:8000
    volumes:
      - ./deploy/nginx.conf:/etc/nginx/conf.d/default.conf:ro

volumes:
  postgres:
