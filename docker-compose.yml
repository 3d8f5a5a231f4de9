# A fleet on one machine. It needs two secrets, from the environment or from .env: see docs/operations.md.
x-confined: &confined
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

x-nats-url: &nats-url
  LOWERDECK_NATS_URL: nats://lowerdeck:${NATS_PASSWORD:?make one with openssl rand -hex 24}@nats:4222

x-lowerdeck: &lowerdeck
  <<: *confined
  build: .
  tmpfs: [/tmp]
  depends_on:
    nats:
      condition: service_healthy

x-worker: &worker
  <<: *lowerdeck
  environment: *nats-url
  networks: [broker]
  healthcheck:
    disable: true # the image's check is for the API; workers report to it over NATS

services:
  api:
    <<: *lowerdeck
    command: [serve]
    ports: ["127.0.0.1:${LOWERDECK_PORT:-8000}:8000"]
    networks: [default, broker]
    environment:
      <<: *nats-url
      LOWERDECK_API_KEYS: ${LOWERDECK_API_KEYS:?give NAME:SECRET pairs with commas between}
      LOWERDECK_ALLOWED_HOSTS: ${LOWERDECK_ALLOWED_HOSTS:-localhost}

  worker:
    <<: *worker
    command: [worker, --device, cpu, --workers, "1"]
    deploy:
      replicas: 2

  cuda-worker:
    <<: *worker
    profiles: [gpu]
    build:
      context: .
      args:
        EXTRAS: "[cuda]"
    command: [worker, --device, cuda, --workers, "1"]
    deploy:
      resources:
        # The sandbox cannot bound a CUDA run's threads or shared mappings, so the container does.
        limits:
          memory: ${CUDA_WORKER_MEMORY:-8g}
          pids: 512
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu, compute, utility]

  nats:
    <<: *confined
    image: nats:2.10-alpine
    # Through a file, so that the password is in no process's arguments.
    # By default JetStream syncs every two minutes, and a power cut would lose jobs that were accepted.
    entrypoint: [sh, -ec]
    command:
      - |
        printf 'authorization { user: lowerdeck, password: "%s" }\n' "$$NATS_PASSWORD" > /tmp/nats.conf
        echo 'jetstream { store_dir: /data, sync_interval: always }' >> /tmp/nats.conf
        exec nats-server --config /tmp/nats.conf
    environment:
      NATS_PASSWORD: ${NATS_PASSWORD:?make one with openssl rand -hex 24}
    tmpfs: [/tmp]
    volumes: ["nats:/data"]
    networks: [broker]
    healthcheck:
      test: [CMD, nc, -z, 127.0.0.1, "4222"]
      interval: 5s

networks:
  broker:
    internal: true # workers have no route to the outside

volumes:
  nats:
