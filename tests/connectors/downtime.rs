//! Time during which a store or a broker is unreachable.

use super::servers::{Mosquitto, Postgres};
use super::{get_cell_status, wait_for_value, wait_until_down};
use crate::daemon::downtime::{
    assert_nothing_expired, create_expiring_case, create_expiring_state,
};
use crate::daemon::{TestDaemon, wait_until};

#[test]
#[ignore = "needs PostgreSQL"]
fn store_outage_without_traffic_makes_the_daemon_unready_and_expires_nothing() {
    let mut postgres = Postgres::new();
    let store = weir::daemon::Postgres::parse(&postgres.url).unwrap();
    let daemon = TestDaemon::start_with(create_expiring_case(), |settings, _| {
        settings.store = Some(store)
    });
    create_expiring_state(&daemon);
    postgres.stop();
    wait_until(|| daemon.call("GET", "/readyz").status == 503);
    daemon.set_clock("2026-07-04T12:00:00Z");
    assert!(daemon.try_send_records("a 2 12:00:02").status >= 500);
    postgres.start();
    wait_until(|| daemon.call("GET", "/readyz").status == 200);
    assert_nothing_expired(&daemon);
}

#[test]
#[ignore = "needs Mosquitto"]
fn nothing_expires_while_a_source_is_disconnected() {
    let mut broker = Mosquitto::new("");
    let mut case = create_expiring_case();
    case.spec += &format!(
        "\n[cells.meters]\ntype = 'mqtt_source'\nurl = 'mqtt://127.0.0.1:{}'\ntopic = 'meters'\n\
         fields = {{ ts = 'timestamp', k = 'string', v = 'int' }}\nroute.Record = ['unique', 'minutes']\n",
        broker.port
    );
    let daemon = TestDaemon::start(case);
    wait_for_value(
        || get_cell_status(&daemon, "meters")["up"].to_string(),
        "true",
    );
    create_expiring_state(&daemon);
    let checkpoint_count = daemon.get_status()["checkpoints"].clone();
    broker.stop();
    wait_until_down(&daemon, "meters", "mqtt://127.0.0.1");
    wait_until(|| daemon.get_status()["checkpoints"] != checkpoint_count);
    daemon.set_clock("2026-07-04T12:00:00Z");
    daemon.call_json("POST", "/v1/systems/spec/resume");
    broker.start();
    wait_for_value(
        || get_cell_status(&daemon, "meters")["up"].to_string(),
        "true",
    );
    assert_nothing_expired(&daemon);
}
