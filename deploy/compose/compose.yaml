# Weir between Kafka and PostgreSQL, on one machine. Kafka has one broker and no authentication: for evaluation only.
#
#   (umask 077; echo "POSTGRES_PASSWORD=$(openssl rand -hex 24)" > .env)
#   docker compose up --build --detach
#   echo '{"customer":"acme","units":3}' | kcat -P -b 127.0.0.1:9092 -t usage
#   docker compose exec weir weir query usage/totals
#   docker compose exec postgres psql -U weir -c 'TABLE totals'    # within a minute
name: weir

services:
  weir:
    build:
      context: ../..
      dockerfile: deploy/Dockerfile
    environment:
      # The database has no TLS certificate, and this traffic does not leave the host.
      WEIR_STORE: postgres://weir@postgres/weir?sslmode=disable
      DATABASE_URL: postgres://weir@postgres/weir?sslmode=disable
      PGPASSWORD: &password ${POSTGRES_PASSWORD:?set it in .env}
      KAFKA_BROKERS: kafka:19092
    ports:
      - 127.0.0.1:9347:9347
    volumes:
      - ./specs:/etc/weir/specs:ro
      - weir:/var/lib/weir
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    # `memory_budget` defaults to 75% of this limit.
    mem_limit: 3g
    # Allows time for the final checkpoint and for flushing the sinks.
    stop_grace_period: 1m
    restart: unless-stopped
    depends_on:
      postgres:
        condition: service_healthy
      topic:
        condition: service_completed_successfully

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: weir
      POSTGRES_PASSWORD: *password
    ports:
      - 127.0.0.1:5432:5432
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Uses TCP, because the temporary server that initialises a new volume listens only on the Unix socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, weir]
      interval: 5s
      start_period: 1m
    restart: unless-stopped

  kafka:
    image: &kafka apache/kafka:4.1.1
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:19093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      # Clients connect to the broker's advertised address, which differs for containers and for the host.
      KAFKA_LISTENERS: INSIDE://:19092,HOST://:9092,CONTROLLER://:19093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      # The defaults need three brokers.
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    ports:
      - 127.0.0.1:9092:9092
    volumes:
      - kafka:/var/lib/kafka/data
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 15s
      timeout: 15s
      start_period: 1m
    restart: unless-stopped

  # Creates the topic. Otherwise the source would be down until the first message.
  topic:
    image: *kafka
    command: /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:19092 --create --if-not-exists --topic usage
    depends_on:
      kafka:
        condition: service_healthy

volumes:
  weir:
  postgres:
  kafka:
