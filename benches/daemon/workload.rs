//! The specs and the generated records of the benchmarks.

use std::ops::Range;
use std::time::SystemTime;

/// Sums `units` by `customer`.
pub const BILLING_SPEC: &str = r#"
[cells.usage]
type = "http_source"
fields = { ts = "timestamp", customer = "string", units = "int" }
route.Record = ["bill"]

[cells.bill]
type = "aggregate"
group_by = ["customer"]
select.units = "sum(units)"
"#;

const EVENT_TIME_CELLS: &str = r#"
[cells.history]
type = "rollup"
time = "ts"
every = "minute..year"
group_by = ["customer"]
select.units = "sum(units)"

[cells.rates]
type = "window"
time = "ts"
size = "10s"
wait = "2s"
group_by = ["customer"]
select.units = "sum(units)"
route.AggregationResult = "out"

[cells.out]
type = "file_sink"
path = "/dev/null"
"#;

pub const CUSTOMER_COUNT: u64 = 100_000;

/// Returns [`BILLING_SPEC`] with a window and a rollup added.
pub fn build_event_time_spec() -> String {
    BILLING_SPEC.replace(r#"["bill"]"#, r#"["bill", "history", "rates"]"#) + EVENT_TIME_CELLS
}

pub struct UsageRecord {
    pub epoch_seconds: u64,
    pub customer: u64,
    pub units: u64,
}

impl UsageRecord {
    pub fn to_json(&self) -> String {
        let Self {
            customer, units, ..
        } = self;
        let time = weir::cell::Value::Time(self.epoch_seconds as i64 * 1_000_000);
        format!(r#"{{"ts":"{time}","customer":"c{customer}","units":{units}}}"#)
    }
}

/// Maps `index` to a reproducible pseudorandom number.
pub fn hash_index(index: u64) -> u64 {
    xxhash_rust::xxh3::xxh3_64(&index.to_le_bytes())
}

/// Maps `index` to one of [`CUSTOMER_COUNT`] customers, uniformly.
pub fn choose_customer(index: u64) -> u64 {
    hash_index(index) % CUSTOMER_COUNT
}

/// Generates a record with the current time for each of `indexes`.
pub fn generate_records(
    indexes: Range<u64>,
    get_customer: impl Fn(u64) -> u64,
) -> Vec<UsageRecord> {
    let epoch_seconds = SystemTime::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .as_secs();
    let create_record = |index| UsageRecord {
        epoch_seconds,
        customer: get_customer(index),
        units: 1 + hash_index(!index) % 1000,
    };
    indexes.map(create_record).collect()
}

pub fn sum_units(records: &[UsageRecord]) -> u64 {
    records.iter().map(|record| record.units).sum()
}
