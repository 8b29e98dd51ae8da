# docs/deployment.md explains the variables.

x-environment: &environment
  NASA_DATABASE_URL: postgresql://nasa:${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD to letters and digits}@postgres:5432/nasa
  NASA_BROKER_URL: redis://:${REDIS_PASSWORD:?Set REDIS_PASSWORD to letters and digits}@redis:6379/0
  NASA_STORAGE_URL: ${NASA_STORAGE_URL:-/storage}
  NASA_ALLOWED_MODELS: ${MODEL:-HuggingFaceTB/SmolLM2-360M-Instruct},${NASA_ALLOWED_MODELS:-}
  NASA_LEASE_SECONDS:
  NASA_JOB_TIMEOUT_SECONDS:
  NASA_MAX_ATTEMPTS:
  NASA_CLIENT_TIMEOUT_SECONDS:
  NASA_FALLBACK_SECONDS:
  NASA_MAX_BODY_BYTES:
  NASA_MAX_UPLOAD_BYTES:
  NASA_MAX_ROWS:
  NASA_MAX_REQUEST_TOKENS:
  NASA_MAX_QUEUED_QUESTIONS:
  NASA_MAX_QUEUED_JOBS:
  NASA_MAX_LOADED_DELTAS:
  NASA_DECISION_LOG:
  NASA_DECISION_LOG_DAYS:
  NASA_LABEL_DAYS:
  NASA_DECISION_LOG_SAMPLE:
  NASA_RETENTION_DAYS:
  NASA_ENDPOINTS:
  NASA_ENDPOINT_KEY:
  NASA_ENDPOINT_KEYS:
  NASA_ENDPOINT_API:
  NASA_ENDPOINT_TOP_LOGPROBS:
  NASA_ENDPOINT_CONCURRENCY:
  NASA_ENDPOINT_TIMEOUT_SECONDS:
  NASA_ENDPOINT_RETRIES:
  NASA_ENDPOINT_CHECK_SECONDS:
  HF_TOKEN:
  AWS_ACCESS_KEY_ID:
  AWS_SECRET_ACCESS_KEY:
  AWS_SESSION_TOKEN:
  AWS_ENDPOINT_URL:
  AWS_ENDPOINT_URL_S3:
  # botocore takes an empty value of these for a setting, so each has a default. It does not read AWS_REGION itself.
  AWS_DEFAULT_REGION: ${AWS_DEFAULT_REGION:-${AWS_REGION:-us-east-1}}
  AWS_REQUEST_CHECKSUM_CALCULATION: ${AWS_REQUEST_CHECKSUM_CALCULATION:-when_supported}
  AWS_RESPONSE_CHECKSUM_VALIDATION: ${AWS_RESPONSE_CHECKSUM_VALIDATION:-when_supported}

x-keys: &keys
  NASA_API_KEYS: ${NASA_API_KEYS:?Set NASA_API_KEYS to a long random string}

x-nasa: &nasa
  build: .
  init: true
  restart: unless-stopped
  stop_grace_period: 30s
  volumes: ["storage:/storage", "cache:/cache"]
  depends_on:
    postgres: {condition: service_healthy}
  healthcheck:
    test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/ready', timeout=5)"]
    interval: 10s
    start_period: 10m

x-worker: &worker
  <<: *nasa
  command: [worker]
  environment: *environment
  healthcheck:
    test: [CMD-SHELL, 'find "$$NASA_HOME/alive" -mmin -2 | grep -q .']
    interval: 30s
    start_period: 1m

services:
  gateway:
    <<: *nasa
    command: [serve, --host, 0.0.0.0, --port, "8000"]
    environment:
      <<: [*environment, *keys]
      NASA_INFERENCE_URL: http://inference:8000
    ports: ["${BIND:-127.0.0.1}:8000:8000"]

  inference:
    <<: *nasa
    command: [serve, --host, 0.0.0.0, --port, "8000", --model, "${MODEL:-HuggingFaceTB/SmolLM2-360M-Instruct}"]
    environment:
      <<: [*environment, *keys]

  worker: *worker

  gpu-worker:
    <<: *worker
    profiles: [gpu]
    build: {context: ., args: {TORCH: cuda}}
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]

  redis:
    image: redis:8
    user: redis
    restart: unless-stopped
    command: [redis-server, --port, "6379", --save, "", --requirepass, "${REDIS_PASSWORD}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD}
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 10s

  postgres:
    image: postgres:18
    restart: unless-stopped
    environment:
      POSTGRES_USER: nasa
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes: ["postgres:/var/lib/postgresql"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, nasa]
      interval: 5s

volumes:
  storage:
  cache:
  postgres:
