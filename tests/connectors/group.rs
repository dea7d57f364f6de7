//! Several daemons in one consumer group, on one store.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use weir::cell::{
    BuildContext, BuiltCell, CellError, CellKind, Column, Contract, Kind, Output, Port, Prepared,
    Records, Stage,
};

use super::kafka::Topic;
use super::servers::Postgres;
use super::{get_cell_status, summing_source_case, wait_for_value};
use crate::daemon::scoped_tokens::create_token;
use crate::daemon::{
    ApiClient, ApiResponse, DaemonProcess, SUMS, TIMEOUT, assert_response, sum_by_key_case,
    wait_until,
};
use crate::support::{CommandOutput, TestCase, assert_mentions, run_command};

const PARTITIONS: i32 = 6;

struct Group {
    postgres: Postgres,
    topic: Topic,
    producer: BaseProducer,
    spec: String,
}

/// A daemon with a directory of its own.
struct Member {
    process: DaemonProcess,
    case: TestCase,
}

impl std::ops::Deref for Member {
    type Target = ApiClient;

    fn deref(&self) -> &ApiClient {
        &self.process.api
    }
}

impl Member {
    fn signal(&self, name: &str) {
        Command::new("sh")
            .args(["-c", &format!("kill -{name} {}", self.process.child.id())])
            .status()
            .unwrap();
    }

    fn reload(&self, spec: &str) {
        std::fs::write(self.case.path("spec.toml"), spec).unwrap();
        self.call_json("POST", "/v1/reload");
    }
}

impl Group {
    /// In `cells`, which the source `in` sends to `it`, `URL` stands for the database.
    fn new(cells: &str) -> Self {
        let postgres = Postgres::new();
        let topic = Topic::new(PARTITIONS);
        let spec = format!(
            "[cells.in]\n{}group = 'billing'\nfields = {{ k = 'string', v = 'int', ts = 'timestamp' }}\nroute.Record = 'it'\n\
             options = {{ 'session.timeout.ms' = 3000, 'heartbeat.interval.ms' = 300 }}\n{}",
            topic.keys("source"),
            cells.replace("URL", &postgres.url)
        );
        let producer = ClientConfig::new()
            .set("bootstrap.servers", &topic.brokers)
            .create()
            .unwrap();
        Self {
            postgres,
            topic,
            producer,
            spec,
        }
    }

    fn join(&self) -> Member {
        let case = TestCase::new(&self.spec);
        let flags = [
            "--shared",
            "--store",
            &self.postgres.url,
            "--checkpoint-every",
            "500ms",
        ];
        Member {
            process: DaemonProcess::spawn(&mut DaemonProcess::serve_command(&case, &flags))
                .unwrap(),
            case,
        }
    }

    fn create_sender(&self) -> impl Fn(i64, &str) + Sync {
        let producer = &self.producer;
        let topic = &self.topic.name;
        move |number, value| {
            let record = format!(
                r#"{{"k":"k{}","v":{value},"ts":"2026-05-04T10:00:00Z"}}"#,
                number % 2
            );
            let message = BaseRecord::<(), _>::to(topic)
                .partition(number as i32 % PARTITIONS)
                .payload(&record);
            producer.send(message).unwrap();
            producer.poll(Duration::ZERO);
        }
    }

    /// Sends a record with each of these as its value.
    fn produce(&self, values: std::ops::RangeInclusive<i64>) {
        values.for_each(|value| self.create_sender()(value, &value.to_string()));
        self.producer.flush(TIMEOUT).unwrap();
    }
}

/// Requests a release with reset, and returns its number and the values that it lists.
fn release_with_reset(api: &ApiClient, key: usize) -> (u64, Vec<i64>) {
    let key = key.to_string();
    let mut answer = ApiResponse::default();
    wait_until(|| {
        answer = api
            .try_call(
                "POST",
                "it/release?reset=true",
                &[("Idempotency-Key", &key)],
                b"",
            )
            .unwrap();
        answer.status < 500
    });
    assert_eq!(answer.status, 200, "{}", answer.body);
    let answer: serde_json::Value = serde_json::from_str(&answer.body).unwrap();
    let values = answer["rows"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|row| row["seen"].as_array().unwrap());
    (
        answer["release"].as_u64().unwrap(),
        values.map(|value| value.as_i64().unwrap()).collect(),
    )
}

/// Stops the producer when the test fails, too.
struct StopGuard<'a>(&'a AtomicBool);

impl Drop for StopGuard<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

/// A stateless cell that panics if the second field of a record is negative.
#[derive(serde::Deserialize, schemars::JsonSchema)]
struct AssertNonNegative {}

impl CellKind for AssertNonNegative {
    fn build(&self, setup: &mut BuildContext<'_>) -> Option<BuiltCell> {
        Some(BuiltCell::stateless(setup.input.clone(), Self {}))
    }
}

impl Stage for AssertNonNegative {
    type Output = Infallible;

    fn prepare(
        &self,
        _: Port,
        records: Records,
        out: &mut Output,
    ) -> Result<Option<Prepared<Self::Output>>, CellError> {
        assert!(
            Column::new(&records.columns[1])
                .as_integers()
                .iter()
                .all(|&value| value >= 0),
            "a negative value"
        );
        out.pass_records(records);
        Ok(None)
    }
}

fn create_panicking_registry() -> weir::Registry {
    let mut registry = weir::registry();
    registry.add(
        "assert_non_negative",
        Kind::of::<AssertNonNegative>(Contract::TRANSFORM),
    );
    registry
}

#[test]
#[ignore = "needs PostgreSQL"]
fn record_that_panics_a_member_cell_is_rejected() {
    let group = Group::new(&format!(
        "[cells.it]\ntype = 'assert_non_negative'\nroute.Record = 'sums'\n{SUMS}"
    ));
    group.create_sender()(0, "-1");
    group.create_sender()(1, "-2");
    group.produce(0..=300);
    let case = TestCase {
        registry: create_panicking_registry,
        ..TestCase::new(&group.spec)
    };
    let daemon = crate::daemon::TestDaemon::start_with(case, |settings, _| {
        settings.store = Some(weir::daemon::Postgres::parse(&group.postgres.url).unwrap());
        settings.is_shared = true;
    });
    wait_for_value(|| daemon.get_sums(), "k0 22650 | k1 22500");
    wait_for_value(
        || {
            daemon.call_json("GET", "/v1/systems/spec/rejected")["rows"]
                .as_array()
                .unwrap()
                .len()
                .to_string()
        },
        "2",
    );
    assert_mentions(
        &daemon.call_rows("GET", "/v1/systems/spec/rejected"),
        &["panicked", "\"v\":-1", "\"v\":-2"],
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn each_record_is_in_one_release_while_daemons_are_killed_added_and_suspended() {
    let group = Group::new(
        "[cells.it]\ntype = 'aggregate'\ngroup_by = 'k'\nselect = { seen = 'list(v)', n = 'count(*)' }\n\
         route.AggregationResult = 'bills'\n[cells.bills]\ntype = 'sql_sink'\nurl = 'URL'\ntable = 'bills'",
    );
    let mut releases = BTreeMap::new();
    let should_stop = AtomicBool::new(false);
    let send = group.create_sender();
    // In each round, requests releases from `daemons` in turn until each partition has been in one.
    let mut release_at = |daemons: &[&Member], rounds: usize| {
        for _ in 0..rounds {
            let mut has_released = [false; PARTITIONS as usize];
            wait_until(|| {
                let (number, values) =
                    release_with_reset(daemons[releases.len() % daemons.len()], releases.len());
                values
                    .iter()
                    .for_each(|value| has_released[*value as usize % has_released.len()] = true);
                assert!(releases.insert(number, values).is_none());
                !has_released.contains(&false)
            });
        }
    };
    let (produced, last) = std::thread::scope(|scope| {
        let stream = (0..)
            .take_while(|_| !should_stop.load(SeqCst))
            .inspect(|&value| {
                send(value, &value.to_string());
                std::thread::sleep(Duration::from_millis(2));
            });
        let producer = scope.spawn(|| stream.count());
        let stop_guard = StopGuard(&should_stop);
        let [a, b, c] = [(); 3].map(|()| group.join());
        release_at(&[&a, &b, &c], 4);
        drop(a);
        release_at(&[&b, &c], 3);
        let d = group.join();
        release_at(&[&b, &c, &d], 4);
        // The query makes `b` the leader. Its partitions are reassigned after its session timeout.
        b.call_json("GET", "it/state");
        b.signal("STOP");
        release_at(&[&c, &d], 3);
        b.signal("CONT");
        release_at(&[&b, &c, &d], 4);
        drop(stop_guard);
        (producer.join().unwrap(), [b, c, d])
    });
    group.producer.flush(TIMEOUT).unwrap();
    wait_until(|| {
        releases.extend([release_with_reset(
            &last[releases.len() % 3],
            releases.len(),
        )]);
        releases.values().map(Vec::len).sum::<usize>() >= produced
    });
    let mut values: Vec<_> = releases.values().flatten().copied().collect();
    values.sort_unstable();
    assert!(values == (0..produced as i64).collect::<Vec<_>>());
    assert!(releases.keys().copied().eq(1..=releases.len() as u64));
    assert_eq!(release_with_reset(&last[1], 7), (8, releases[&8].clone()));
    wait_for_value(
        || group.postgres.sql("SELECT sum(n) FROM bills"),
        &produced.to_string(),
    );
    for daemon in &last {
        wait_for_value(
            || get_cell_status(daemon, "in")["records"]["received"].to_string(),
            &produced.to_string(),
        );
    }
}

/// Starts two members, and waits until they have summed the values 1 to 10 by parity.
fn start_two_members() -> (Group, [Member; 2]) {
    let group = Group::new(&format!(
        "[cells.it]\ntype = 'filter'\nwhere = 'v > 0'\nroute.Record = ['sums', 'days']\n{SUMS}\
         [cells.days]\ntype = 'rollup'\ntime = 'ts'\nevery = 'day'\nselect.n = 'count(*)'\n"
    ));
    let members = [group.join(), group.join()];
    group.create_sender()(0, "\"many\"");
    group.produce(0..=10);
    wait_for_value(|| members[0].get_sums(), "k0 30 | k1 25");
    (group, members)
}

#[test]
#[ignore = "needs PostgreSQL"]
fn every_member_reads_the_rollups_and_rejected_rows_of_the_group_but_cannot_subscribe() {
    let (_group, [a, b]) = start_two_members();
    assert_eq!(b.call_json("GET", "days/state")["rows"][0]["n"], 10);
    assert_mentions(
        &b.call_rows("GET", "/v1/systems/spec/rejected"),
        &["many", "partition 0"],
    );
    assert_response(a.call("GET", "sums/results"), 409, &["sink"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_pause_applies_to_every_member() {
    let (group, [a, b]) = start_two_members();
    a.call_json("POST", "/v1/systems/spec/pause");
    group.produce(11..=16);
    wait_for_value(|| b.get_status()["condition"].to_string(), "\"paused\"");
    // A member has no lag while it is connecting.
    let get_lag = |member: &Member| get_cell_status(member, "in")["lag"].as_u64().unwrap_or(0);
    wait_for_value(|| (get_lag(&a) + get_lag(&b)).to_string(), "6");
    assert_eq!(b.get_sums(), "k0 30 | k1 25");
    b.call_json("POST", "/v1/systems/spec/resume");
    wait_for_value(|| a.get_sums(), "k0 72 | k1 64");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_member_with_an_older_spec_is_unavailable_until_it_reloads() {
    let (group, [a, b]) = start_two_members();
    let newer_spec = group.spec.replace(
        "select.total = 'sum(v)'",
        "select.total = 'sum(v)'\nselect.n = 'count(*)'",
    );
    a.reload(&newer_spec);
    assert_response(b.call("GET", "sums/state"), 503, &["another spec"]);
    group.produce(1..=6);
    // The new count has only the three later records of each key.
    let expected = "k0 42 3 | k1 34 3";
    wait_for_value(|| a.get_sums(), expected);
    b.reload(&newer_spec);
    assert_eq!(b.get_sums(), expected);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn another_daemon_may_take_over_the_store_only_after_the_group_has_stopped() {
    let (group, members) = start_two_members();
    let store_flags = ["--store", &group.postgres.url];
    let renamed = TestCase::new(format!("name = 'other'\n{}", group.spec));
    let output = run_command(DaemonProcess::serve_command(&renamed, &store_flags).arg("--shared"));
    assert_eq!(output.status, 2, "{}", output.stderr);
    assert_mentions(&output.stderr, &["--discard spec"]);
    let unshared = TestCase::new(&group.spec);
    let output = run_command(&mut DaemonProcess::serve_command(&unshared, &store_flags));
    assert_mentions(&output.stderr, &["another Weir", "--shared"]);

    group.produce(1..=6);
    drop(members);
    let daemon =
        DaemonProcess::spawn(&mut DaemonProcess::serve_command(&unshared, &store_flags)).unwrap();
    wait_for_value(|| daemon.api.get_sums(), "k0 42 | k1 34");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_timer_continues_when_the_leader_is_killed() {
    let group = Group::new(
        "[cells.it]\ntype = 'aggregate'\nselect.total = 'sum(v)'\nroute.AggregationResult = 'bills'\n\
         [cells.clock]\ntype = 'timer'\nevery = '1s'\nroute = { AggregationRelease = 'it', AggregationReset = 'it' }\n\
         [cells.bills]\ntype = 'sql_sink'\nurl = 'URL'\ntable = 'bills'",
    );
    let billed = || {
        group
            .postgres
            .try_sql("SELECT sum(total) FROM bills")
            .unwrap_or_default()
    };
    let [_other, leader] = [(); 2].map(|()| group.join());
    group.produce(1..=100);
    wait_for_value(billed, "5050");
    drop(leader);
    group.produce(1..=100);
    wait_for_value(billed, "10100");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn two_stores_that_name_the_same_group_each_count_all() {
    let mut group = Group::new("[cells.it]\ntype = 'aggregate'\nselect.total = 'sum(v)'");
    let production = group.join();
    group.postgres.url += "?schema=staging";
    let daemons = [production, group.join()];
    group.produce(1..=100);
    daemons
        .iter()
        .for_each(|daemon| wait_for_value(|| daemon.call_rows("GET", "it/state"), "5050"));
}

const TOTAL: &str = "[cells.it]\ntype = 'aggregate'\nselect.total = 'sum(v)'";

/// The total of the cell `it`, or the error of a daemon that is unavailable.
fn read_total(daemon: &Member) -> String {
    match daemon.call("GET", "it/state?format=csv") {
        ApiResponse { status: 200, body } => body.lines().last().unwrap().to_owned(),
        response => response.body,
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn records_that_a_promoted_replica_lacks_are_fetched_again() {
    let mut group = Group::new(TOTAL);
    let mut replica = group.postgres.create_replica();
    let daemon = group.join();
    group.produce(1..=10);
    wait_for_value(|| read_total(&daemon), "55");
    replica.stop_replicating(&group.postgres);
    group.produce(1..=100);
    wait_for_value(|| read_total(&daemon), "5105");

    group.postgres.fail_over_to(&mut replica);
    wait_for_value(|| read_total(&daemon), "5105");
    drop(daemon);
    let restarted = group.join();
    wait_for_value(|| read_total(&restarted), "5105");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_daemon_stops_if_a_promoted_replica_lacks_its_reset() {
    let mut group = Group::new(TOTAL);
    let mut replica = group.postgres.create_replica();
    let daemon = group.join();
    group.produce(1..=10);
    wait_for_value(|| read_total(&daemon), "55");
    replica.stop_replicating(&group.postgres);
    daemon.call_json("POST", "it/release?reset=true");

    group.postgres.fail_over_to(&mut replica);
    wait_until(|| {
        let ApiResponse {
            status,
            body: message,
        } = daemon.call("POST", "it/release?reset=true");
        assert_ne!(status, 200, "{message}");
        message.contains("lacks release 1 of `it`")
    });
}

#[test]
fn what_cannot_be_shared_is_refused_with_the_reason() {
    let kafka = "type = 'kafka_source'\nbrokers = '127.0.0.1:1'\ntopic = 'usage'\n";
    let grouped = summing_source_case(&format!("{kafka}group = 'billing'"))
        .spec
        .clone();
    let through = |cell: &str| {
        TestCase::new(
            grouped.replace("= 'sums'", "= 'it'")
                + &format!("[cells.it]\n{cell}\nroute.Record = 'sums'"),
        )
    };
    let to = |sink: &str| {
        TestCase::new(format!(
            "{grouped}route.AggregationResult = 'out'\n[cells.out]\n{sink}"
        ))
    };
    for (case, expected_texts) in [
        (sum_by_key_case(""), ["`in`", "only a `kafka_source`"]),
        (summing_source_case(kafka), ["`in`", "set `group`"]),
        (
            through("type = 'dedupe'\nby = 'k'\nttl = '1h'"),
            ["`it`", "in one process"],
        ),
        (
            to("type = 'file_sink'\npath = 'o.csv'"),
            ["`out`", "a file of its own"],
        ),
        (
            to("type = 'sql_sink'\nurl = 'sqlite:o.db'\ntable = 'bills'"),
            ["`out`", "a file of its own"],
        ),
        (
            TestCase::new(format!(
                "{grouped}route.AggregationResult = 'out'\n[cells.out]\ntype = 'rollup'\nevery = ['hour']
                 id = ['k']\nselect.n = 'count(*)'"
            )),
            ["`out`", "does not support `id`"],
        ),
    ] {
        let CommandOutput {
            status,
            stderr: message,
            ..
        } = run_command(&mut DaemonProcess::serve_command(
            &case,
            &["--shared", "--store", "postgres://127.0.0.1:1/none"],
        ));
        assert_mentions(&message, &expected_texts);
        assert_eq!(status, 2);
    }
    assert_mentions(
        &run_command(&mut DaemonProcess::serve_command(
            &TestCase::new(grouped),
            &["--shared"],
        ))
        .stderr,
        &["--store"],
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn any_member_erases_a_key_for_the_whole_group() {
    let group = Group::new(&SUMS.replace("sums", "it"));
    let first = group.join();
    let second = group.join();
    group.produce(1..=4);
    wait_for_value(|| first.call_rows("GET", "it/state"), "k0 6 | k1 4");
    first.call_json("POST", "it/release?reset=true");
    group.produce(5..=6);
    wait_for_value(|| first.call_rows("GET", "it/state"), "k0 6 | k1 5");

    let counts = &crate::daemon::erasure::erase_value(&second, "k0")["cells"]["it"];
    assert_eq!([&counts["groups"], &counts["released_rows"]], [1, 1]);
    assert_eq!(first.call_rows("GET", "it/state"), "k1 5");
    assert_eq!(first.call_rows("GET", "it/releases/1"), "k1 4");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn any_member_releases_a_key_for_the_whole_group() {
    let group = Group::new(&SUMS.replace("sums", "it"));
    let members = [group.join(), group.join()];
    group.produce(1..=12);
    wait_for_value(|| members[0].call_rows("GET", "it/state"), "k0 42 | k1 36");
    let path = "it/release?reset=true&where=k = 'k0'";
    assert_eq!(members[1].call_rows("POST", path), "k0 42");
    assert_eq!(members[0].call_rows("GET", "it/state"), "k1 36");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn groups_expire_only_after_their_merge() {
    let group = Group::new(&(SUMS.replace("sums", "it") + "ttl = '1us'"));
    let member = group.join();
    group.produce(1..=100);
    let sum_expired_totals = || {
        let mut sum = 0;
        let list = member.call_json("GET", "it/releases");
        for reset in list["releases"].as_array().unwrap() {
            let release = member.call_json("GET", &format!("it/releases/{}", reset["release"]));
            for row in release["rows"].as_array().unwrap() {
                sum += row["total"].as_i64().unwrap();
            }
        }
        sum
    };
    wait_until(|| sum_expired_totals() == 5050);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn scoped_token_is_valid_and_revoked_on_every_member() {
    let group = Group::new(&SUMS.replace("sums", "it"));
    group.produce(1..=4);
    let [first, second] = [group.join(), group.join()];
    let token = create_token(&first, "it", "k = 'k0'");
    let expected = r#"{"rows":[{"k":"k0","total":6}]}"#;
    wait_until(|| token.call(&second, "GET", "it/state").body.trim() == expected);
    first.call_json("DELETE", &format!("/v1/tokens/{}", token.id));
    assert_response(token.call(&second, "GET", "it/state"), 401, &[]);
}
