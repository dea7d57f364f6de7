//! Queries and commands that select keys of a rollup, whose buckets are partly in the store.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use proptest::prelude::*;
use weir::MemoryPool;

use super::{JSON_LINES_HEADER, TestDaemon, assert_response, wait_until};
use crate::support::{TestCase, seeded_config};

const SPEC: &str = "
[cells.in]
type = 'http_source'
fields = { ts = 'timestamp', customer = 'string', meter = 'int', v = 'int' }
route.Record = ['history', 'close']

[cells.close]
type = 'trigger'
reset_when = 'v = 0'
by = ['customer']
route.AggregationReset = 'history'

[cells.history]
type = 'rollup'
where = 'v > 0'
time = 'ts'
every = ['minute', 'hour']
group_by = ['customer', 'meter']
select.total = 'sum(v)'
";

/// One name is a prefix of another, and one is longer than the indexed part of a PostgreSQL key.
fn format_customer(customer: u8) -> String {
    match customer {
        0 => "a".into(),
        1 => "ab".into(),
        2 => "x".repeat(1100),
        _ => format!("c{customer}"),
    }
}

#[derive(Clone, Copy, Debug)]
struct Record {
    minute: u32,
    customer: u8,
    meter: u32,
    /// A record with the value 0 resets its customer, without waiting for a checkpoint.
    value: i64,
}

#[derive(Clone, Copy, Debug)]
enum Condition {
    All,
    Customer(u8),
    Customers(u8, u8),
    WholeKey(u8, u32),
    MeterBelow(u32),
}

impl Condition {
    fn matches(self, record: &Record) -> bool {
        match self {
            Self::All => true,
            Self::Customer(customer) => record.customer == customer,
            Self::Customers(first, second) => [first, second].contains(&record.customer),
            Self::WholeKey(customer, meter) => record.customer == customer && record.meter == meter,
            Self::MeterBelow(meter) => record.meter < meter,
        }
    }

    fn to_parameter(self) -> String {
        let quote = |customer| format!("'{}'", format_customer(customer));
        match self {
            Self::All => String::new(),
            Self::Customer(customer) => format!("where=customer = {}", quote(customer)),
            Self::Customers(first, second) => {
                format!("where=customer in ({}, {})", quote(first), quote(second))
            }
            Self::WholeKey(customer, meter) => {
                format!("where=customer = {} and meter = {meter}", quote(customer))
            }
            Self::MeterBelow(meter) => format!("where={meter} > meter"),
        }
    }
}

#[derive(Clone, Debug)]
enum Step {
    Send(Vec<Record>),
    Query(Condition),
    Release(Condition),
    ReleaseAndReset(Condition),
    Reset(Condition),
    Erase(u8),
    RenameResult,
    Restart,
}

/// A daemon, and the records that its rollup should contain.
struct ModelledRollup {
    daemon: TestDaemon,
    records: Vec<Record>,
    result_name: String,
}

impl ModelledRollup {
    fn start(memory_budget: usize) -> Self {
        let daemon = TestDaemon::start_with(TestCase::new(SPEC), |settings, _| {
            settings.checkpoint_every = Duration::from_secs(3600);
            settings.options.memory = Arc::new(MemoryPool::new(memory_budget));
        });
        Self {
            daemon,
            records: Vec::new(),
            result_name: "total".into(),
        }
    }

    fn assert_rows(&self, method: &str, path: &str, condition: Condition) {
        let mut totals = BTreeMap::<String, i64>::new();
        for record in self
            .records
            .iter()
            .filter(|record| condition.matches(record))
        {
            for (unit, minute) in [("minute", record.minute), ("hour", record.minute / 60 * 60)] {
                let customer = format_customer(record.customer);
                let key = format!("{unit},{},{customer},{}", format_time(minute), record.meter);
                *totals.entry(key).or_default() += record.value;
            }
        }
        let mut expected: Vec<_> = totals
            .iter()
            .map(|(key, total)| format!("{key},{total}"))
            .collect();
        expected.sort_unstable();

        let path = format!("history/{path}format=csv&{}", condition.to_parameter());
        let response = self.daemon.call(method, &path);
        assert_eq!(response.status, 200, "{}", response.body);
        let mut actual: Vec<_> = response.body.lines().skip(1).collect();
        actual.sort_unstable();
        assert_eq!(actual, expected, "{method} {path}");
    }

    fn apply_step(&mut self, step: Step) {
        match step {
            Step::Send(records) => {
                let mut body = String::new();
                for &Record {
                    minute,
                    customer,
                    meter,
                    value,
                } in &records
                {
                    let time = format_time(minute);
                    let name = format_customer(customer);
                    body += &format!(
                        "{{\"ts\":\"{time}\",\"customer\":\"{name}\",\"meter\":{meter},\"v\":{value}}}\n"
                    );
                }
                let response = self.daemon.try_call(
                    "POST",
                    "in/records",
                    &[JSON_LINES_HEADER],
                    body.as_bytes(),
                );
                assert_response(response.unwrap(), 200, &[]);
                for record in records {
                    match record.value {
                        0 => self.records.retain(|kept| kept.customer != record.customer),
                        _ => self.records.push(record),
                    }
                }
            }
            Step::Query(condition) => self.assert_rows("GET", "state?", condition),
            Step::Release(condition) => self.assert_rows("POST", "release?", condition),
            Step::ReleaseAndReset(condition) => {
                self.assert_rows("POST", "release?reset=true&", condition);
                self.records.retain(|record| !condition.matches(record));
            }
            Step::Reset(condition) => {
                let path = format!("history/reset?{}", condition.to_parameter());
                assert_response(self.daemon.call("POST", &path), 200, &[]);
                self.records.retain(|record| !condition.matches(record));
            }
            Step::Erase(customer) => {
                let body = serde_json::json!({ "key": { "customer": format_customer(customer) } });
                let headers = [("Content-Type", "application/json")];
                let response = self.daemon.try_call(
                    "POST",
                    "/v1/systems/spec/erase",
                    &headers,
                    body.to_string().as_bytes(),
                );
                assert_response(response.unwrap(), 200, &[]);
                self.records.retain(|record| record.customer != customer);
            }
            Step::RenameResult => {
                let old = format!("select.{}", self.result_name);
                assert_response(self.daemon.reload(&old, &format!("{old}s"), ""), 200, &[]);
                self.result_name.push('s');
            }
            Step::Restart => self.daemon.restart(),
        }
    }
}

fn format_time(minute: u32) -> String {
    format!("2026-05-04T{:02}:{:02}:00Z", minute / 60, minute % 60)
}

fn generate_condition() -> impl Strategy<Value = Condition> {
    prop_oneof![
        1 => Just(Condition::All),
        3 => (0..5_u8).prop_map(Condition::Customer),
        2 => (0..5_u8, 0..5_u8).prop_map(|(first, second)| Condition::Customers(first, second)),
        3 => (0..5_u8, 0..3_u32).prop_map(|(customer, meter)| Condition::WholeKey(customer, meter)),
        1 => (0..3_u32).prop_map(Condition::MeterBelow),
    ]
}

fn generate_step() -> impl Strategy<Value = Step> {
    let record =
        (57..63_u32, 0..4_u8, 0..3_u32, 0..25_i64).prop_map(|(minute, customer, meter, value)| {
            Record {
                minute,
                customer,
                meter,
                value,
            }
        });
    prop_oneof![
        8 => prop::collection::vec(record, 1..40).prop_map(Step::Send),
        8 => generate_condition().prop_map(Step::Query),
        2 => generate_condition().prop_map(Step::Release),
        2 => generate_condition().prop_map(Step::ReleaseAndReset),
        2 => generate_condition().prop_map(Step::Reset),
        1 => (0..5_u8).prop_map(Step::Erase),
        1 => Just(Step::RenameResult),
        1 => Just(Step::Restart),
    ]
}

proptest! {
    #![proptest_config(seeded_config(3))]

    #[test]
    fn keyed_reads_and_commands_match_the_model(steps in prop::collection::vec(generate_step(), 40)) {
        let mut rollup = ModelledRollup::start(usize::MAX);
        for step in steps {
            rollup.apply_step(step);
        }
        rollup.apply_step(Step::Query(Condition::All));
    }
}

/// The first flush, the rebuild and the reset each write more groups than a checkpoint's transaction takes directly.
#[test]
fn staged_flush_removal_and_rebuild_match_the_model() {
    let generate_records = |meters: std::ops::Range<u32>| {
        let create_record = |meter| Record {
            minute: meter % 3,
            customer: 3 + (meter % 2) as u8,
            meter,
            value: i64::from(meter) + 1,
        };
        Step::Send(meters.map(create_record).collect())
    };
    let mut rollup = ModelledRollup::start(usize::MAX);
    for step in [
        generate_records(0..8500),
        Step::RenameResult,
        generate_records(8000..8600),
        Step::Query(Condition::Customer(3)),
        Step::Reset(Condition::MeterBelow(8300)),
        Step::Restart,
        Step::Query(Condition::All),
    ] {
        rollup.apply_step(step);
    }
}

#[test]
fn buckets_that_outgrow_the_memory_budget_start_a_checkpoint() {
    let mut rollup = ModelledRollup::start(100_000);
    let count_checkpoints =
        |daemon: &TestDaemon| daemon.get_status()["checkpoints"].as_u64().unwrap();
    for minute in 0..3 {
        let previous_count = count_checkpoints(&rollup.daemon);
        let create_record = |meter| Record {
            minute,
            customer: 0,
            meter,
            value: 1,
        };
        rollup.apply_step(Step::Send((0..500).map(create_record).collect()));
        wait_until(|| count_checkpoints(&rollup.daemon) > previous_count);
    }
    rollup.apply_step(Step::Query(Condition::All));
}
