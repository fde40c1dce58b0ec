# Two replicas of each service behind nginx: docker compose -f deploy/replicas.yml up
name: csilink-replicas

x-replica: &replica
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  volumes:
    - ${BUNDLES:-../bundles}:/bundles:ro,z
  environment:
    CSILINK_ALLOWED_HOSTS: ue-1,ue-2,bs-1,bs-2
    CSILINK_BUNDLES: /bundles
    CSILINK_BS: proxy:50052

services:
  bs-1: &bs
    <<: *replica
    build: {context: .., dockerfile: Dockerfile.bs}
  bs-2: *bs
  ue-1: &ue
    <<: *replica
    build: {context: .., dockerfile: Dockerfile.ue}
  ue-2: *ue

  proxy:
    image: nginx:1.30-alpine
    restart: unless-stopped
    volumes:
      - ./nginx.conf:/etc/nginx/nginx.conf:ro,z
    ports:
      - 127.0.0.1:${UE_GRPC_PORT:-50051}:50051
      - 127.0.0.1:${BS_GRPC_PORT:-50052}:50052
    depends_on:
      bs-1: &ready {condition: service_healthy, restart: true}
      bs-2: *ready
      ue-1: *ready
      ue-2: *ready
