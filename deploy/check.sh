#!/bin/sh
# Validates the files in this directory with each validator on the PATH, and lists the missing ones. Starts no service.
set -u
cd "$(dirname "$0")" || exit 1
status=0

# check PROGRAM DESCRIPTION COMMAND...
check() {
    program=$1 description=$2
    shift 2
    if ! command -v "$program" >/dev/null; then
        echo "skipped  $description: no $program"
    elif output=$("$@" 2>&1); then
        echo "passed   $description: $program"
    else
        printf 'FAILED   %s: %s\n%s\n' "$description" "$program" "$output"
        status=1
    fi
}

# `systemd-analyze verify` requires the executable to exist, and reports an unknown key only as a warning.
verify_unit() (
    directory=$(mktemp -d) || exit 1
    trap 'rm -r "$directory"' EXIT
    sed 's|/usr/local/bin/weir|/bin/true|' weir.service >"$directory/weir.service"
    warnings=$(systemd-analyze verify "$directory/weir.service" 2>&1) && ! echo "$warnings" | grep -q weir.service && exit
    echo "$warnings"
    exit 1
)

validate_compose() {
    POSTGRES_PASSWORD=$$ "$@" --file compose/compose.yaml config --quiet
}

check weir "sample spec" weir check specs/usage.toml
check weir "Compose spec" env KAFKA_BROKERS=kafka:19092 DATABASE_URL=postgres://postgres/weir weir check compose/specs/usage.toml
check systemd-analyze "unit" verify_unit
check systemd-analyze "unit's exposure" systemd-analyze security --offline=true --threshold=20 ./weir.service
check hadolint "Dockerfile" hadolint Dockerfile
if docker compose version >/dev/null 2>&1; then
    check docker "Compose file" validate_compose docker compose
else
    check docker-compose "Compose file" validate_compose docker-compose
fi
check check-jsonschema "Compose schema" check-jsonschema --builtin-schema vendor.compose-spec compose/compose.yaml
check kubernetes-validate "manifests" kubernetes-validate --strict kubernetes/weir.yaml
check promtool "alerts" promtool check rules prometheus/alerts.yaml
check promtool "alerts' tests" promtool test rules prometheus/alerts.test.yaml
[ "$status" = 0 ]
