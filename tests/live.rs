//! Runs a spec on live input, with records and a clock that the test controls.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};

use weir::cell::time::TimeFormat;
use weir::cell::{
    CellId, ColumnBuilder, Message, Origin, PartitionId, Records, Role, SequenceNumbers, Type,
    Value,
};
use weir::{Options, System};

use crate::support::{TestCase, summarize_rows};

/// Parses a full timestamp, or a time of day on 4 May 2026 in UTC.
pub fn parse_instant(time: &str) -> i64 {
    let timestamp = if time.contains('-') {
        time.to_owned()
    } else {
        format!("2026-05-04T{time}Z")
    };
    TimeFormat::default().parse(timestamp.as_bytes()).unwrap()
}

/// Removes the date 4 May 2026 and the `Z` suffix from the timestamps in `rows`.
pub fn strip_dates(rows: &str) -> String {
    rows.replace("2026-05-04T", "").replace('Z', "")
}

/// A running system whose sources have the fields `ts` and `v`, and get their records from the
/// test.
pub struct LiveSystem {
    case: TestCase,
    system: System,
    clock: Arc<AtomicI64>,
    /// The number of output rows that [`Self::advance_clock`] has returned.
    returned_row_count: usize,
}

impl LiveSystem {
    pub const FIELDS: &str = "ts = 'timestamp', v = 'int'";

    /// Starts `case` with the clock at `now`. The cell named `cell` is restored from a checkpoint
    /// after every epoch.
    pub fn start(case: TestCase, now: &str) -> Self {
        let mut plan = case.load_restarting();
        for &source in &plan.sources {
            plan.nodes[source].built.role = Role::Stateless;
        }
        let clock = Arc::new(AtomicI64::new(parse_instant(now)));
        let shared_clock = clock.clone();
        let options = Options {
            clock: Arc::new(move || shared_clock.load(SeqCst)),
            ..Options::default()
        };
        Self {
            system: System::start(plan, &options).unwrap(),
            case,
            clock,
            returned_row_count: 0,
        }
    }

    /// Sends one record from `source`. `value` is also its line number, to identify a rejection.
    pub fn send_record(&self, source: &str, time: &str, value: i64) {
        let columns = vec![
            ColumnBuilder::collect(Type::Timestamp, [Value::Time(parse_instant(time))]),
            ColumnBuilder::collect(Type::Int, [Value::Int(value)]),
        ];
        let origin = Origin {
            name: source.into(),
            unit: Some("record"),
            partition: PartitionId {
                cell: CellId::from_name(source),
                index: 0,
            },
        };
        let records = Records {
            columns,
            row_count: 1,
            origin,
            sequence_numbers: SequenceNumbers::from_first_line(value as u64),
            cumulative: None,
        };
        self.system
            .send_message(source, Message::Records(records))
            .unwrap();
    }

    /// Sets the clock to `now`, and returns the rows that have been emitted since the previous
    /// call.
    pub fn advance_clock(&mut self, now: &str) -> String {
        self.clock.store(parse_instant(now), SeqCst);
        self.system.advance_time().unwrap();
        // Until the input ends, the sinks write to temporary files. Only rejections have a
        // `reason`.
        let mut rows = Vec::new();
        for entry in std::fs::read_dir(self.case.directory.path()).unwrap() {
            let file_name = entry.unwrap().file_name().into_string().unwrap();
            if file_name.ends_with(".part") {
                rows.extend(self.case.read_rows(&file_name));
            }
        }
        rows.retain(|row| row.get("reason").is_none());
        let new_rows = summarize_rows(&rows[self.returned_row_count..]);
        self.returned_row_count = rows.len();
        strip_dates(&new_rows)
    }

    pub fn release_results(&self) {
        self.system.send_command("cell", true, false).unwrap();
    }

    pub fn release_and_reset(&self) {
        self.system.send_command("cell", true, true).unwrap();
    }

    /// Ends the input, and returns the remaining output rows and the case.
    pub fn finish(self) -> (String, TestCase) {
        self.system.finish().unwrap();
        let rows = self.case.read_rows("out.jsonl");
        let new_rows = summarize_rows(&rows[self.returned_row_count..]);
        (strip_dates(&new_rows), self.case)
    }
}
