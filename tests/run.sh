#!/bin/sh
# Runs every check. It needs Rust, a C toolchain, curl and Python 3.11 or later, and on Debian or Ubuntu fetches the rest.
set -eu
cd "$(dirname "$0")/.."

cargo fmt --version >/dev/null 2>&1 || rustup component add rustfmt
cargo clippy --version >/dev/null 2>&1 || rustup component add clippy

# Python brings a triple store, Spark and the CloudEvents SDK to test against, drives the browser, and checks the benchmarks.
tools=$PWD/target/python
if ! cat tests/requirements.txt benches/requirements.txt | cmp -s - "$tools/installed"; then
    python3 -m venv --clear "$tools"
    "$tools/bin/pip" install --quiet --disable-pip-version-check --requirement tests/requirements.txt
    cat tests/requirements.txt benches/requirements.txt >"$tools/installed"
fi

PATH=$PATH:/usr/sbin
find_postgres() { find /usr/lib/postgresql/*/bin -name initdb 2>/dev/null | sort -V | tail -n 1; }
initdb=$(find_postgres | grep . || command -v initdb || true)
missing=$([ -n "$initdb" ] || echo postgresql)
for need in mosquitto:mosquitto mosquitto_pub:mosquitto-clients kcat:kcat sqlite3:sqlite3 chromium:chromium java:default-jre-headless; do
    command -v "${need%:*}" >/dev/null || missing="$missing ${need#*:}"
done
if [ -n "$missing" ]; then
    sudo=$([ "$(id -u)" = 0 ] || echo sudo)
    $sudo apt-get update -qq
    # shellcheck disable=SC2086
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $missing >/dev/null
fi

cargo fmt --all --check
cargo clippy --workspace --all-targets --locked -- --deny warnings
cargo clippy --package weir --no-default-features --locked -- --deny warnings
cargo clippy --package weir --no-default-features --features cli --locked -- --deny warnings
# The tests that a plain `cargo test` ignores each start their own server, on loopback.
WEIR_TEST_OXIGRAPH=$tools/bin/oxigraph WEIR_TEST_MOSQUITTO=mosquitto WEIR_TEST_POSTGRES=$(dirname "${initdb:-$(find_postgres)}") \
    cargo test --workspace --locked -- --include-ignored

# The typed cell must agree with the spec that asks the same question.
cargo run --quiet --locked --example driver_stats >target/typed.csv
cargo run --quiet --locked --example custom_cell -- run --quiet specs/f1_podiums.toml | cmp - target/typed.csv
cargo run --quiet --locked --example custom_cell -- run --quiet examples/streaks.toml | grep -q '^driverId,longest$'
cargo run --quiet --locked --example custom_source -- run --quiet examples/sequence.toml | grep -qx 3126250
cargo run --quiet --locked --example custom_sink -- run --quiet examples/pairs.toml | grep '^driverId=1 races=' >/dev/null
cargo run --quiet --locked --example custom_transform -- test examples/race_numbers.toml
cargo run --quiet --locked --example custom_format -- run --quiet examples/access_log.toml | grep -q 'bytes:1536$'

for suite in docs console clients spark; do
    WEIR=$PWD/target/debug/weir "$tools/bin/python" -m unittest discover --start-directory "tests/$suite"
done
"$tools/bin/check-jsonschema" --schemafile specs/weir.schema.json specs/*.toml specs/*/*.toml

"$tools/bin/ruff" format --no-cache --check .
"$tools/bin/ruff" check --no-cache .
"$tools/bin/mypy" --strict --cache-dir "$tools/cache" benches deploy/spark
