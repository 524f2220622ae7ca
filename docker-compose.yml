# Runs Stepwell on one host. Start it with `docker compose up --detach --build --wait`.
name: stepwell

x-logging: &logging
  driver: local # This driver rotates logs, unlike the default driver.

x-confined: &confined
  # Secret files have mode 0600, so every container that reads them runs as the user that `bootstrap` runs as.
  user: "10001:10001"
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging: *logging

x-probe: &probe
  interval: 10s
  timeout: 5s
  retries: 3
  start_period: 2m

x-bootstrapped: &bootstrapped
  bootstrap: { condition: service_completed_successfully }

x-on-nats: &on-nats
  <<: *bootstrapped
  # The condition is not `service_healthy`, because the services wait for NATS themselves and need only two nodes.
  nats-1: { condition: service_started }
  nats-2: { condition: service_started }
  nats-3: { condition: service_started }

x-stepwell: &stepwell
  <<: *confined
  image: stepwell:local
  pull_policy: never # The `bootstrap` service builds the image.
  init: true
  tmpfs: [/tmp]

x-service: &service
  <<: *stepwell
  restart: unless-stopped
  stop_grace_period: 20s
  depends_on: *on-nats
  deploy: { replicas: 2 }
  ulimits: { nofile: 65536 } # Each waiting caller, and each open request of a run, holds a socket.
  healthcheck:
    <<: *probe
    test: [CMD, curl, --fail, --silent, --show-error, "http://127.0.0.1:7401/readyz"]

x-environment: &environment
  STEPWELL_LOG_FORMAT: json

x-nats: &nats
  <<: *confined
  image: nats:2.15.3-alpine
  restart: unless-stopped
  stop_grace_period: 30s
  depends_on: *bootstrapped
  healthcheck:
    <<: *probe
    test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8222/healthz"]

services:
  # Writes each component's secrets into a separate volume. Existing secrets are left as they are.
  bootstrap:
    <<: *stepwell
    build: .
    command:
      - bootstrap
      - /etc/stepwell
      - --nats-servers=nats-1,nats-2,nats-3
      - --store-url=scylla://scylla:9042/stepwell
    network_mode: none
    volumes:
      - admin-secrets:/etc/stepwell/admin
      - ingress-secrets:/etc/stepwell/ingress
      - scheduler-secrets:/etc/stepwell/scheduler
      - executor-secrets:/etc/stepwell/executor
      - recorder-secrets:/etc/stepwell/recorder
      - nats-secrets:/etc/stepwell/nats
      - grafana-secrets:/etc/stepwell/grafana
      # These are mounted only so that they get their owner from this image. With the NATS image, root would own them.
      - nats-1-data:/data/nats-1
      - nats-2-data:/data/nats-2
      - nats-3-data:/data/nats-3

  nats-1:
    <<: *nats
    command: [nats-server, -c, /etc/stepwell/nats/nats-1.conf, -sd, /data]
    ports: ["127.0.0.1:4222:4222"]
    volumes: ["nats-secrets:/etc/stepwell/nats:ro", "nats-1-data:/data:nocopy"]

  nats-2:
    <<: *nats
    command: [nats-server, -c, /etc/stepwell/nats/nats-2.conf, -sd, /data]
    ports: ["127.0.0.1:4223:4222"]
    volumes: ["nats-secrets:/etc/stepwell/nats:ro", "nats-2-data:/data:nocopy"]

  nats-3:
    <<: *nats
    command: [nats-server, -c, /etc/stepwell/nats/nats-3.conf, -sd, /data]
    ports: ["127.0.0.1:4224:4222"]
    volumes: ["nats-secrets:/etc/stepwell/nats:ro", "nats-3-data:/data:nocopy"]

  scylla:
    image: scylladb/scylla:2026.3.4
    command:
      # By default, Scylla acknowledges a write up to 10 s before syncing it. That could lose data, because the journal
      # drops events once they are recorded.
      - --commitlog-sync=batch
      # Without these options, Scylla uses the whole machine and requires a tuned XFS disk.
      - --smp=${SCYLLA_CORES:-1}
      - --memory=${SCYLLA_MEMORY:-1G}
      - --overprovisioned=1
      - --developer-mode=1
    restart: unless-stopped
    stop_grace_period: 2m
    logging: *logging
    networks: [store]
    volumes: ["scylla-data:/var/lib/scylla"]
    healthcheck:
      <<: *probe
      test: [CMD, cqlsh, scylla, -e, SELECT key FROM system.local]
      timeout: 15s
      start_period: 5m

  # This service also restores backups, since `admin` cannot reach the database:
  # `docker compose run --rm migrate restore /backups/FILE`.
  migrate:
    <<: *stepwell
    command: [migrate]
    environment:
      STEPWELL_CONFIG: /etc/stepwell/recorder/stepwell.toml
    depends_on:
      <<: *bootstrapped
      scylla: { condition: service_healthy }
    networks: [store]
    volumes: ["recorder-secrets:/etc/stepwell/recorder:ro", "backups:/backups:ro"]

  ingress:
    <<: *service
    command: [serve, ingress]
    environment:
      <<: *environment
      STEPWELL_CONFIG: /etc/stepwell/ingress/stepwell.toml
    # Only one container can bind a host port. For more replicas, set a port range and put a load balancer in front:
    # `INGRESS_PORTS=7400-7402 docker compose up --detach --scale ingress=3`.
    deploy: { replicas: 1 }
    ports: ["127.0.0.1:${INGRESS_PORTS:-7400}:7400"]
    volumes: ["ingress-secrets:/etc/stepwell/ingress:ro"]

  scheduler:
    <<: *service
    command: [serve, scheduler]
    environment:
      <<: *environment
      STEPWELL_CONFIG: /etc/stepwell/scheduler/stepwell.toml
      STEPWELL_EGRESS_ALLOW: # The host's value is passed on if it is set.
    volumes: ["scheduler-secrets:/etc/stepwell/scheduler:ro"]

  executor:
    <<: *service
    command: [serve, executor]
    environment:
      <<: *environment
      STEPWELL_CONFIG: /etc/stepwell/executor/stepwell.toml
    stop_grace_period: 10m15s # Running steps get 10 minutes, and then the executor has to release its claims.
    depends_on:
      <<: *on-nats
      scheduler: { condition: service_started } # This makes `stop` keep a scheduler up while executors drain.
    volumes: ["executor-secrets:/etc/stepwell/executor:ro"]

  recorder:
    <<: *service
    command: [serve, recorder]
    environment:
      <<: *environment
      STEPWELL_CONFIG: /etc/stepwell/recorder/stepwell.toml
      STEPWELL_OTLP_ENDPOINT: # The host's value is passed on if it is set.
    depends_on:
      <<: *on-nats
      migrate: { condition: service_completed_successfully }
    networks: [default, store]
    volumes: ["recorder-secrets:/etc/stepwell/recorder:ro"]

  # Runs admin commands, such as `docker compose run --rm admin doctor`. It has no dependencies, so that a diagnosis
  # starts no other service.
  admin:
    <<: *stepwell
    profiles: [admin]
    command: [doctor]
    environment:
      STEPWELL_CONFIG: /etc/stepwell/admin/stepwell.toml
    volumes: ["admin-secrets:/etc/stepwell/admin:ro", "backups:/backups"]

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.13.4
    user: nobody # This user owns the image's data folder. Prometheus reads no secrets.
    restart: unless-stopped
    stop_grace_period: 30s
    networks: [default, dashboards]
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./deploy/prometheus:/etc/prometheus:ro", "prometheus-data:/prometheus"]
    healthcheck:
      <<: *probe
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]

  grafana:
    <<: *confined
    image: grafana/grafana:13.3.1
    user: "10001:0" # This replaces user 472, so that Grafana can read its password. Any user can write its data.
    read_only: false # Grafana stores its bundled plugins, including Prometheus, outside the volume.
    environment:
      GF_SECURITY_ADMIN_PASSWORD__FILE: /etc/stepwell/grafana/admin-password
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/queues.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_AUTO_UPDATE: "false" # A failed update would unload the Prometheus plugin.
    restart: unless-stopped
    depends_on: *bootstrapped
    networks: [dashboards]
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - grafana-secrets:/etc/stepwell/grafana:ro
      - grafana-data:/var/lib/grafana
      - ./deploy/grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./deploy/grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
    healthcheck:
      <<: *probe
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]

networks:
  default:
  dashboards:
  # The database has no password, so only the recorder and `migrate` may join it here.
  store: { internal: true }

volumes:
  admin-secrets:
  ingress-secrets:
  scheduler-secrets:
  executor-secrets:
  recorder-secrets:
  nats-secrets:
  grafana-secrets:
  nats-1-data:
  nats-2-data:
  nats-3-data:
  scylla-data:
  prometheus-data:
  grafana-data:
  backups:
