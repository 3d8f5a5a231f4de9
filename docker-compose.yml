services:
  lowerdeck:
    build: .
    ports:
      - "127.0.0.1:${LOWERDECK_PORT:-8000}:8000"
    environment:
      LOWERDECK_WORKERS: ${LOWERDECK_WORKERS:-2}
      LOWERDECK_ALLOWED_HOSTS: ${LOWERDECK_ALLOWED_HOSTS:-localhost}
    read_only: true
    tmpfs:
      - /tmp
    cap_drop:
      - ALL
    security_opt:
      - no-new-privileges:true
    restart: unless-stopped
