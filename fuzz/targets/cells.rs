//! Mutated checkpoints and partial states. A cell loads them and then processes records.
//!
//! A checksum protects these bytes and the engine catches panics, so a panic is only printed, once
//! for each source location. A failure is what cannot be caught: an abort, a huge allocation or a
//! hang.
#![no_main]

use std::collections::BTreeSet;
use std::sync::{LazyLock, Mutex};

use weir_core::state::{SegmentId, StateChange, StateWriter};
use weir_core::{CellError, Records, StateQuery};
use weir_fuzz::{CellHarness, HttpSource, mutate_bytes};

const FIELDS: &str = "t = 'timestamp', k = 'string', v = 'int'";
const SUM_BY_KEY: &str = "group_by = ['k']\nselect.v = 'sum(v)'";
const ROUTE_TO_COUNT: &str =
    "route.Record = 'next'\n[cells.next]\ntype = 'aggregate'\nselect.n = 'count(*)'";

/// The settings of each cell, as parts that are joined with newlines.
const CELL_SETTINGS: [&[&str]; 10] = [
    &[
        "type = 'aggregate'\ngroup_by = ['k', 'v']",
        "select = { a = 'avg(v)', b = 'max_by(k, t)', c = 'variance(v)' }",
    ],
    &[
        "type = 'aggregate'",
        "select = { a = 'count(distinct k)', b = 'mode(k)', c = 'list(v)', d = 'median(v)' }",
    ],
    &[
        "type = 'aggregate'",
        "select = { a = 'approx_quantile(v, 0.5)', b = 'approx_distinct(v)' }",
    ],
    &[
        "type = 'window'\ntime = 't'\nsize = '1m'\nwait = '1h'",
        SUM_BY_KEY,
    ],
    &[
        "type = 'window'\ntime = 't'\nsize = '1m'\nwait = '0s'\nfill.v = 'previous'",
        SUM_BY_KEY,
    ],
    &[
        "type = 'window'\ntime = 't'\ngap = '1m'\nwait = '1h'",
        SUM_BY_KEY,
    ],
    &[
        "type = 'rollup'\ntime = 't'\nevery = 'hour..month'",
        SUM_BY_KEY,
    ],
    &["type = 'period'\ntime = 't'\nevery = '1d'\nselect.v = 'sum(v)'"],
    &[
        "type = 'dedupe'\nby = ['k', 'v']\nttl = '1d'",
        ROUTE_TO_COUNT,
    ],
    &["type = 'delta'\nby = ['k']\nset.v = 'v'", ROUTE_TO_COUNT],
];

static RECORDS: LazyLock<Records> = LazyLock::new(|| {
    HttpSource::new(FIELDS).decode_csv(
        "t,k,v\n\
         2026-05-04T10:00:00Z,a,1\n\
         2026-05-04T10:00:30Z,a rather long key,2\n\
         2026-05-04T10:03:00Z,a,300\n\
         2026-05-04T10:03:10Z,a,-4\n\
         2026-05-04T10:05:00Z,b,5\n",
    )
});

#[derive(Clone)]
struct StateEntry {
    /// `None` for a partial state.
    segment: Option<SegmentId>,
    bytes: Vec<u8>,
}

/// The entries of a checkpoint in restore order, or one partial state.
#[derive(Clone)]
struct SavedState {
    /// The index in [`CELL_SETTINGS`].
    cell_index: usize,
    entries: Vec<StateEntry>,
}

static VALID_STATES: LazyLock<Vec<SavedState>> = LazyLock::new(|| {
    let mut states = Vec::new();
    for cell_index in 0..CELL_SETTINGS.len() {
        let mut harness = create_harness(cell_index);
        let entries = write_two_checkpoints(&mut harness);
        states.push(SavedState {
            cell_index,
            entries,
        });
        if let Some(state) = harness.cell.state().as_mergeable()
            && let Ok(partials) = state.split_state(1, &harness.workers)
        {
            for bytes in partials {
                let entries = vec![StateEntry {
                    segment: None,
                    bytes,
                }];
                states.push(SavedState {
                    cell_index,
                    entries,
                });
            }
        }
    }
    for state in &states {
        restore_and_run(state).unwrap();
    }
    states
});

fn create_harness(cell_index: usize) -> CellHarness {
    CellHarness::new(FIELDS, &CELL_SETTINGS[cell_index].join("\n"))
}

/// Runs two epochs with a checkpoint after each, and returns the entries that a store would have.
fn write_two_checkpoints(harness: &mut CellHarness) -> Vec<StateEntry> {
    let mut entries: Vec<StateEntry> = Vec::new();
    for records in [RECORDS.slice(0, 3), RECORDS.slice(3, 2)] {
        harness.run_epoch(records).unwrap();
        let mut writer = StateWriter::default();
        harness
            .cell
            .state()
            .save_state(&mut writer, &harness.workers)
            .unwrap();
        for change in writer.changes {
            match change {
                StateChange::Append(segment, bytes) => entries.push(StateEntry {
                    segment: Some(segment),
                    bytes,
                }),
                StateChange::Clear(segments) => {
                    entries.retain(|entry| !entry.segment.is_some_and(|id| segments.contains(&id)));
                }
            }
        }
    }
    entries.sort_by_key(|entry| entry.segment);
    entries
}

/// Loads `state` into a new cell, and then processes records, queries, saves and finishes.
fn restore_and_run(state: &SavedState) -> Result<(), CellError> {
    let mut harness = create_harness(state.cell_index);
    for StateEntry { segment, bytes } in &state.entries {
        match segment {
            Some(segment) => harness.cell.state().restore_state(*segment, bytes)?,
            None => harness.call_cell(|cell, context| {
                cell.state()
                    .as_mergeable()
                    .unwrap()
                    .merge_state(bytes, context)
            })?,
        }
    }
    harness.run_epoch(RECORDS.clone())?;
    // The default query is invalid for some cells, and a failed query does not stop a cell.
    harness.count_query_rows(&StateQuery::default()).ok();
    harness
        .cell
        .state()
        .save_state(&mut StateWriter::default(), &harness.workers)?;
    harness.call_cell(|cell, context| cell.finish(context))
}

fn install_panic_hook() {
    static REPORTED_LOCATIONS: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    // Valid states must not panic, so they are checked before the hook is replaced.
    LazyLock::force(&VALID_STATES);
    std::panic::set_hook(Box::new(|panic| {
        let location = panic.location().unwrap().to_string();
        if REPORTED_LOCATIONS.lock().unwrap().insert(location) {
            eprintln!("{panic}");
        }
    }));
}

libfuzzer_sys::fuzz_target!(init: install_panic_hook(), |data: &[u8]| {
    let [state_selector, entry_selector, edits @ ..] = data else {
        return;
    };
    let mut state = VALID_STATES[usize::from(*state_selector) % VALID_STATES.len()].clone();
    let entry_index = usize::from(*entry_selector) % state.entries.len();
    mutate_bytes(&mut state.entries[entry_index].bytes, edits);
    std::panic::catch_unwind(|| restore_and_run(&state).ok()).ok();
});
