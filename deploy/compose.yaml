# A sensor gateway: a broker, the forecaster and Prometheus.
#   MQTT_PASSWORD=... docker compose -f deploy/compose.yaml up --build
# Sensors log in to port 1883 as "gateway" with that password, and publish under sensors/.
name: stream-engine

x-password: &password ${MQTT_PASSWORD:?choose a password for the broker}

services:
  mosquitto:
    image: eclipse-mosquitto:2
    restart: unless-stopped
    environment:
      MQTT_PASSWORD: *password
    command:
      - sh
      - -ec
      - |
        umask 077
        rm -f /etc/mosquitto/passwords
        mosquitto_passwd -c -b /etc/mosquitto/passwords gateway "$$MQTT_PASSWORD"
        chown mosquitto: /etc/mosquitto/passwords /var/lib/mosquitto
        exec mosquitto -c /etc/mosquitto/mosquitto.conf
    ports:
      - "1883:1883"
    volumes:
      - ./mosquitto.conf:/etc/mosquitto/mosquitto.conf:ro
      - broker:/var/lib/mosquitto

  stream-engine:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
      args:
        EXTRAS: web
    restart: unless-stopped
    depends_on: [mosquitto]
    command: [run, --config, /etc/stream-engine/config.toml]
    environment:
      # These outrank the file, in which the broker and the page are on localhost.
      STREAM_ENGINE_SOURCE: mqtt://mosquitto/sensors/#
      STREAM_ENGINE_TO: mqtt://mosquitto/forecasts
      STREAM_ENGINE_HTTP: 0.0.0.0:8080
      STREAM_ENGINE_MQTT_USERNAME: gateway
      STREAM_ENGINE_MQTT_PASSWORD: *password
    ports:
      - "127.0.0.1:8080:8080"
    volumes:
      - ./sensor-gateway.toml:/etc/stream-engine/config.toml:ro
      - state:/data
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8080/healthz')"]
      interval: 30s
      start_period: 30s
    stop_grace_period: 1m
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports:
      - "127.0.0.1:9090:9090"
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - metrics:/prometheus

volumes:
  broker:
  state:
  metrics:
