name: csilink

x-confined: &confined
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  volumes:
    - ${BUNDLES:-./bundles}:/bundles:ro,z

x-ue-image: &ue-image
  context: .
  dockerfile: Dockerfile.ue

services:
  bs:
    <<: *confined
    build:
      context: .
      dockerfile: Dockerfile.bs
    environment:
      CSILINK_ALLOWED_HOSTS: bs
      CSILINK_BUNDLES: /bundles
    ports:
      - 127.0.0.1:${BS_GRPC_PORT:-50052}:50052
      - 127.0.0.1:${BS_HTTP_PORT:-8002}:8002

  # Compose stops a service before those that it depends on, so the UE's last calls reach the BS.
  ue:
    <<: *confined
    build: *ue-image
    environment:
      CSILINK_ALLOWED_HOSTS: ue
      CSILINK_BS: bs:50052
      CSILINK_BUNDLES: /bundles
    depends_on:
      bs: {condition: service_healthy}
    ports:
      - 127.0.0.1:${UE_GRPC_PORT:-50051}:50051
      - 127.0.0.1:${UE_HTTP_PORT:-8001}:8001

  prometheus:
    image: prom/prometheus:v3.17.0
    restart: unless-stopped
    volumes:
      - ./deploy/prometheus.yml:/etc/prometheus/prometheus.yml:ro,z
    ports:
      - 127.0.0.1:${PROMETHEUS_PORT:-9090}:9090

  sender:
    <<: *confined
    profiles: [demo]
    build: *ue-image
    command: [python, -m, csilink.ue.demo_traffic, --ue, "ue:50051", --bs, "bs:50052"]
    init: true
    healthcheck: {disable: true}
    depends_on:
      ue: {condition: service_healthy}
