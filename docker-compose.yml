# A fleet on one machine: three NATS servers, a hub, and two runners of the pool "build".
#
#   docker compose up -d
#   docker compose exec hub jobcar start --pool build 'uname -a' 'ask a runner'
#   docker compose exec nats nats micro ls
#
# Each container mounts only its own credentials.
name: jobcar

x-jobcar: &jobcar
  build:
    context: .
    dockerfile: cmd/jobcar/Dockerfile
  init: true

x-after-init: &after-init
  depends_on:
    init:
      condition: service_completed_successfully
  restart: unless-stopped

x-server: &server
  <<: *after-init
  image: nats:2.15-alpine

x-session: &session
  <<: [*jobcar, *after-init]
  stop_grace_period: 10m
  healthcheck:
    test: [CMD, wget, -qO-, "http://127.0.0.1:9464/healthz"]
    interval: 10s

x-bus: &bus
  JOBCAR_SERVER: &servers nats://nats1:4222,nats://nats2:4222,nats://nats3:4222
  JOBCAR_CREDS: /srv/creds/user.creds
  JOBCAR_HOME: /srv/home
  JOBCAR_METRICS: 127.0.0.1:9464
  JOBCAR_LOG_FORMAT: json

services:
  init:
    <<: *jobcar
    command:
      - sh
      - -ec
      - |
        cd /srv/fleet
        [ ! -e done ] || exit 0
        [ -e keys.json ] || jobcar fleet init . --node nats1 --node nats2 --node nats3 --store /srv/data
        jobcar fleet creds . hub --submit build
        jobcar fleet creds . runner1 --serve build
        jobcar fleet creds . runner2 --serve build
        cp *.conf ../servers
        for name in hub runner1 runner2 operator; do cp $$name.creds ../$$name/user.creds; done
        touch done
    volumes:
      - fleet:/srv/fleet
      - servers:/srv/servers
      - hub-creds:/srv/hub
      - runner1-creds:/srv/runner1
      - runner2-creds:/srv/runner2
      - operator-creds:/srv/operator

  nats1:
    <<: *server
    command: [nats-server, -c, /srv/servers/nats1.conf]
    volumes: ["servers:/srv/servers:ro", "nats1:/srv/data"]
    ports: ["127.0.0.1:4222:4222"]
  nats2:
    <<: *server
    command: [nats-server, -c, /srv/servers/nats2.conf]
    volumes: ["servers:/srv/servers:ro", "nats2:/srv/data"]
    ports: ["127.0.0.1:4223:4222"]
  nats3:
    <<: *server
    command: [nats-server, -c, /srv/servers/nats3.conf]
    volumes: ["servers:/srv/servers:ro", "nats3:/srv/data"]
    ports: ["127.0.0.1:4224:4222"]

  hub:
    <<: *session
    command: [jobcar, serve, --drain]
    environment: {<<: *bus, JOBCAR_SESSION: hub}
    volumes: ["hub-creds:/srv/creds:ro", "hub:/srv/home"]
  runner1:
    <<: *session
    command: [jobcar, serve, --drain, --pool, build]
    environment: {<<: *bus, JOBCAR_SESSION: runner1}
    volumes: ["runner1-creds:/srv/creds:ro", "runner1:/srv/home"]
  runner2:
    <<: *session
    command: [jobcar, serve, --drain, --pool, build]
    environment: {<<: *bus, JOBCAR_SESSION: runner2}
    volumes: ["runner2-creds:/srv/creds:ro", "runner2:/srv/home"]

  nats:
    <<: *after-init
    image: natsio/nats-box
    init: true
    command: [sleep, infinity]
    environment: {NATS_URL: *servers, NATS_CREDS: /srv/creds/user.creds}
    volumes: ["operator-creds:/srv/creds:ro"]

volumes:
  fleet:
  servers:
  hub-creds:
  runner1-creds:
  runner2-creds:
  operator-creds:
  nats1:
  nats2:
  nats3:
  hub:
  runner1:
  runner2:
