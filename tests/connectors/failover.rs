//! PostgreSQL fails over to a streaming replica that lacks the last commits.

use super::servers::Postgres;
use crate::daemon::{DaemonProcess, SUMS, http_source_spec, wait_until};
use crate::support::{OUT, TestCase, assert_mentions, summarize_rows};

const HISTORY: &str =
    "[cells.history]\ntype = 'rollup'\ntime = 'ts'\nevery = ['hour']\nselect.total = 'sum(v)'\n";

struct Cluster {
    primary: Postgres,
    replica: Postgres,
    case: TestCase,
}

impl Cluster {
    /// Starts a daemon with a total of 1, which is all that the replica will have.
    fn start() -> (Self, DaemonProcess) {
        let primary = Postgres::new();
        let replica = primary.create_replica();
        let spec = http_source_spec("['sums', 'history']")
            + SUMS
            + "route.AggregationResult = 'out'\n"
            + HISTORY
            + OUT;
        let mut cluster = Self {
            primary,
            replica,
            case: TestCase::new(spec),
        };
        let daemon = cluster.start_daemon();
        daemon.api.send_records("a 1");
        cluster.replica.stop_replicating(&cluster.primary);
        (cluster, daemon)
    }

    fn start_daemon(&self) -> DaemonProcess {
        let flags = ["--store", &self.primary.url, "--checkpoint-every", "1h"];
        DaemonProcess::spawn(&mut DaemonProcess::serve_command(&self.case, &flags)).unwrap()
    }

    fn fail_over(&mut self) {
        self.primary.fail_over_to(&mut self.replica);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn log_entries_that_the_replica_lacks_are_written_again() {
    let (mut cluster, daemon) = Cluster::start();
    daemon.api.send_records("a 2");
    cluster.fail_over();
    wait_until(|| daemon.api.try_send_records("a 4").status == 200);
    drop(daemon);

    assert_eq!(cluster.start_daemon().api.get_sums(), "a 7");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn checkpoints_that_the_replica_lacks_are_written_again() {
    let (mut cluster, daemon) = Cluster::start();
    daemon.api.send_records("a 2");
    let invoice = daemon
        .api
        .post_with_key("sums/release?reset=true", "close", "");
    daemon.api.send_records("a 4");
    daemon.api.call_json("POST", "/v1/systems/spec/resume");
    cluster.fail_over();
    wait_until(|| daemon.api.try_send_records("a 8").status == 200);
    drop(daemon);

    let daemon = cluster.start_daemon();
    assert_eq!(
        daemon
            .api
            .post_with_key("sums/release?reset=true", "close", ""),
        invoice
    );
    assert_eq!(
        daemon.api.call_rows("POST", "sums/release?reset=true"),
        "a 12"
    );
    assert_eq!(
        daemon.api.call_json("GET", "history/state")["rows"][0]["total"],
        15
    );
    assert_eq!(daemon.terminate(), Some(0));
    assert_eq!(
        summarize_rows(&cluster.case.read_rows("out.jsonl")),
        "a 3 | a 12"
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_idle_daemon_repairs_the_replica_without_a_request() {
    let (mut cluster, daemon) = Cluster::start();
    daemon.api.send_records("a 2");
    daemon.api.call_json("POST", "sums/release?reset=true");
    cluster.fail_over();
    wait_until(|| cluster.replica.sql("SELECT count(*) FROM weir.releases") == "1");
    drop(daemon);

    assert_eq!(
        cluster
            .start_daemon()
            .api
            .call_rows("GET", "sums/releases/1"),
        "a 3"
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_replica_that_lacks_more_than_the_daemon_holds_is_refused() {
    let (mut cluster, daemon) = Cluster::start();
    daemon.api.send_records("a 2");
    // A restart empties the daemon's memory of recent writes.
    assert_eq!(daemon.terminate(), Some(0));
    let daemon = cluster.start_daemon();
    cluster.fail_over();

    let mut message = String::new();
    wait_until(|| {
        let response = daemon.api.try_send_records("a 100");
        assert_ne!(response.status, 200);
        message = response.body;
        message.contains("lacks")
    });
    assert_mentions(&message, &["failover", "restart Weir"]);
    drop(daemon);
    assert_eq!(cluster.start_daemon().api.get_sums(), "a 1");
}
