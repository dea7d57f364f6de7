//! Random inputs and execution settings.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

pub const KEY_COUNT: i64 = 24;

/// A record with the fields `ts`, `region`, `customer` and `v`.
#[derive(Clone, Copy, Debug)]
pub struct Record {
    /// Seconds since 1970.
    pub time: i64,
    /// Determines `region` and `customer`.
    pub key: i64,
    pub value: i64,
}

pub fn get_region(key: i64) -> i64 {
    key % 3
}

/// Returns a name that is too long to be inline in a key if `key` is odd.
pub fn format_customer(key: i64) -> String {
    match key % 2 {
        0 => format!("client-{key:02}"),
        _ => format!("the customer number {key:02}"),
    }
}

/// A condition on the keys, in each of the forms that have their own access path.
#[derive(Clone, Copy, Debug)]
pub enum Condition {
    All,
    Key(i64),
    /// Two whole keys, of which a further conjunct excludes the second.
    KeyList(i64, i64),
    /// A prefix of the key.
    Region(i64),
    /// No prefix of the key.
    Customer(i64),
}

impl Condition {
    pub fn to_sql(self) -> Option<String> {
        let match_customer = |key| format!("customer = '{}'", format_customer(key));
        let match_key = |key| format!("region = {} and {}", get_region(key), match_customer(key));
        Some(match self {
            Self::All => return None,
            Self::Key(key) => match_key(key),
            Self::KeyList(key, excluded) => format!(
                "({} or {}) and not ({})",
                match_key(key),
                match_key(excluded),
                match_customer(excluded)
            ),
            Self::Region(region) => format!("region = {region}"),
            Self::Customer(key) => match_customer(key),
        })
    }

    pub fn is_match(self, key: i64) -> bool {
        match self {
            Self::All => true,
            Self::Key(other) | Self::Customer(other) => key == other,
            Self::KeyList(other, excluded) => key == other && key != excluded,
            Self::Region(region) => get_region(key) == region,
        }
    }
}

#[derive(Clone, Debug)]
pub enum Event {
    Records(Vec<Record>),
    /// A release with reset.
    Close(Condition),
    Query(Condition),
    /// Erases the customer of a key.
    Erase(i64),
}

/// The settings that must not affect the results.
#[derive(Clone, Copy, Debug)]
pub struct Execution {
    pub worker_count: usize,
    pub batch_rows: usize,
    pub budget_bytes: usize,
    /// The number of batches and commands between two checkpoints.
    pub checkpoint_interval: usize,
    /// The number of checkpoints between two restarts.
    pub restart_interval: usize,
}

impl Execution {
    pub const IN_MEMORY: Self = Self {
        worker_count: 1,
        batch_rows: 1000,
        budget_bytes: usize::MAX,
        checkpoint_interval: usize::MAX,
        restart_interval: 1,
    };
}

pub fn create_config(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 200,
        ..Config::default()
    }
}

pub fn generate_execution() -> impl Strategy<Value = Execution> {
    let budgets = vec![usize::MAX, usize::MAX, 150_000, 20_000, 1];
    let settings = (
        1..3_usize,
        prop::sample::select(vec![2, 5, 1000]),
        prop::sample::select(budgets),
        prop::sample::select(vec![1, 3, usize::MAX]),
        1..4_usize,
    );
    settings.prop_map(
        |(worker_count, batch_rows, budget_bytes, checkpoint_interval, restart_interval)| {
            Execution {
                worker_count,
                batch_rows,
                budget_bytes,
                checkpoint_interval,
                restart_interval,
            }
        },
    )
}

fn generate_condition() -> impl Strategy<Value = Condition> {
    prop_oneof![
        1 => Just(Condition::All),
        2 => (0..KEY_COUNT).prop_map(Condition::Key),
        1 => (0..KEY_COUNT, 0..KEY_COUNT).prop_map(|(key, other)| Condition::KeyList(key, other)),
        2 => (0..3_i64).prop_map(Condition::Region),
        1 => (0..KEY_COUNT).prop_map(Condition::Customer),
    ]
}

/// Generates events whose record times increase from before 1970, apart from random delays.
pub fn generate_events() -> impl Strategy<Value = Vec<Event>> {
    // Until the times are assigned below, `value` is the interval and `time` is the delay.
    let interval = prop_oneof![50 => Just(0), 8 => Just(1), 1 => 5..20_i64];
    let delay = prop_oneof![4 => 0..2_i64, 1 => 0..12_i64];
    let record =
        (delay, 0..KEY_COUNT, interval).prop_map(|(time, key, value)| Record { time, key, value });
    let event = prop_oneof![
        6 => prop::collection::vec(record, 1..25).prop_map(Event::Records),
        3 => generate_condition().prop_map(Event::Close),
        2 => generate_condition().prop_map(Event::Query),
        1 => (0..KEY_COUNT).prop_map(Event::Erase),
    ];
    prop::collection::vec(event, 1..14).prop_map(|mut events| {
        let mut now = -10;
        let mut record_count = 0;
        for event in &mut events {
            let Event::Records(records) = event else {
                continue;
            };
            for record in records {
                now += record.value;
                record_count += 1;
                record.time = now - record.time;
                record.value = record_count;
            }
        }
        events
    })
}
