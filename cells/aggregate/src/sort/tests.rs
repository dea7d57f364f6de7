//! Compares sorted result streams with a sort of plain values.

use std::cmp::Reverse;
use std::sync::Arc;

use weir_core::expr::Sql;
use weir_core::state::{MemoryPool, StateStorage};
use weir_core::{Message, SequenceNumber, StateQuery, Value, Workers};

use super::RowSorter;
use crate::query::Query;
use crate::release::{Release, ResultView};
use crate::result_stream::{GroupPage, stream_results};
use crate::settings::AggregationSettings;
use crate::test_support::{
    Random, TestRecord, build_query, create_settings, format_rows, format_text, prepare_rows,
};

const GROUP_COUNT: usize = 1200;
const PAGE_GROUP_COUNT: usize = 12;

/// Returns one record for each group, with many equal values.
fn generate_records(seed: u64) -> Vec<TestRecord> {
    let mut random = Random(seed);
    let create_record = |index| TestRecord {
        key: (index * 7919 % GROUP_COUNT) as i64,
        value: random.next_below(40) as i64,
    };
    (0..GROUP_COUNT).map(create_record).collect()
}

fn build_sorted_query(limit: Option<usize>) -> Arc<Query> {
    Arc::new(build_query(&AggregationSettings {
        order_by: vec!["nullif(r0 % 3, 1) desc nulls first".into(), "r1".into()],
        limit,
        ..create_settings(&["sum(v)", "max(text)"])
    }))
}

fn create_storage(buffer_bytes: usize) -> StateStorage {
    let memory = Arc::new(MemoryPool::default());
    let divisor = usize::MAX / memory.get_buffer_limit();
    memory.set_budget(buffer_bytes.saturating_mul(divisor));
    StateStorage {
        memory,
        ..StateStorage::default()
    }
}

fn split_into_pages(query: &Query, records: &[TestRecord]) -> Vec<GroupPage> {
    let create_page = |records: &[TestRecord]| GroupPage {
        label: None,
        groups: Arc::new(query.aggregate_batch(&prepare_rows(query, records))),
        ids: weir_state::all_ids(records.len()),
    };
    records.chunks(PAGE_GROUP_COUNT).map(create_page).collect()
}

/// Returns the messages of each poll.
fn poll_all(
    query: &Arc<Query>,
    records: &[TestRecord],
    state_query: &StateQuery,
    buffer_bytes: usize,
) -> Vec<Vec<Message>> {
    let release = Release {
        cell: "totals".into(),
        number: 1,
        cumulative: true,
        sequence_number: SequenceNumber::END,
        may_expire: false,
        key_filter: None,
        storage: create_storage(buffer_bytes),
    };
    let pages = Box::new(split_into_pages(query, records).into_iter().map(Ok));
    let mut stream = stream_results(
        query.clone(),
        ResultView::Query(state_query),
        0,
        release,
        pages,
    );
    let workers = Workers::new(1);
    let polls = std::iter::repeat_with(|| stream(&workers).unwrap());
    polls.take_while(|messages| !messages.is_empty()).collect()
}

#[test]
fn rows_equal_the_model_for_all_limits_and_buffer_sizes() {
    let mut random = Random(7);
    for seed in 0..30 {
        let limits = [None, None, Some(0), Some(1), Some(50), Some(900)];
        let spec_limit = limits[random.next_below(limits.len())];
        let row_limit = limits[random.next_below(limits.len())];
        let has_filter = random.next_below(2) == 0;
        // The smallest buffer makes each page a run, which takes two merge passes.
        let buffer_bytes = [usize::MAX, 20_000, 20_000, 8000, 100][seed as usize % 5];
        let mut records = generate_records(seed);
        let query = build_sorted_query(spec_limit);
        let filter = Sql::from("k % 2 = 0").compile(&mut query.output_fields());
        let state_query = StateQuery {
            filter: has_filter.then(|| filter.unwrap()),
            row_limit,
            ..StateQuery::default()
        };

        let mut actual = Vec::new();
        for message in poll_all(&query, &records, &state_query, buffer_bytes).concat() {
            let Message::Records(batch) = message else {
                panic!("no group fails")
            };
            let keys = weir_core::Column::new(&batch.columns[0]);
            let rows = format_rows(&batch.columns, batch.row_count)
                .into_iter()
                .enumerate();
            let matches = |row| !has_filter || keys.get(row).as_int() % 2 == 0;
            actual.extend(rows.filter(|(row, _)| matches(*row)).map(|(_, text)| text));
        }
        actual.truncate(row_limit.unwrap_or(usize::MAX));

        records.sort_by_key(|&TestRecord { key, value }| {
            let rank = if value % 3 == 1 { 3 } else { value % 3 };
            (Reverse(rank), format_text(value), key)
        });
        let expected: Vec<_> = records
            .iter()
            .take(spec_limit.unwrap_or(usize::MAX))
            .filter(|record| !has_filter || record.key % 2 == 0)
            .take(row_limit.unwrap_or(usize::MAX))
            .map(|&TestRecord { key, value }| {
                format!("{key} {value} {}", Value::Text(&format_text(value)))
            })
            .collect();
        assert_eq!(actual, expected, "seed {seed}");
    }
}

/// Pushes all groups into a sorter, and calls `check_sorter` after each page.
fn push_pages(
    limit: Option<usize>,
    buffer_bytes: usize,
    check_sorter: impl Fn(&RowSorter),
) -> RowSorter {
    let query = build_sorted_query(None);
    let selection = &query.selection;
    let mut sorter = RowSorter::new(query.clone(), limit, create_storage(buffer_bytes));
    for GroupPage { groups, ids, .. } in split_into_pages(&query, &generate_records(1)) {
        let mut evaluation = selection
            .evaluate(groups.keys().decode(&ids), &groups.states, &ids)
            .unwrap();
        selection.evaluate_clauses(&mut evaluation).unwrap();
        let rows = sorter.prune_rows(selection.get_valid_rows(&evaluation).unwrap());
        sorter.push_rows(rows.unwrap()).unwrap();
        check_sorter(&sorter);
    }
    sorter
}

#[test]
fn limit_bounds_the_buffered_rows() {
    let sorter = push_pages(Some(10), usize::MAX, |sorter| {
        assert!(sorter.buffer_row_count < 20)
    });
    assert!(sorter.cutoff_row.is_some() && sorter.run_file.is_none());
}

#[test]
fn full_sort_spills_at_the_buffer_limit() {
    let sorter = push_pages(None, 10_000, |sorter| {
        assert!(sorter.buffer_bytes <= 10_000)
    });
    assert!(sorter.run_file.is_some());

    let mut sorted_rows = sorter.finish(500).unwrap();
    let batches = std::iter::from_fn(|| sorted_rows.read_batch().unwrap());
    assert_eq!(
        batches.map(|rows| rows.row_count).collect::<Vec<_>>(),
        [500, 500, 200]
    );
}

#[test]
fn failed_groups_are_sent_before_the_sort_has_finished() {
    let query = Arc::new(build_query(&AggregationSettings {
        order_by: vec!["k".into()],
        ..create_settings(&["cast(max(text) as int)"])
    }));
    let polls = poll_all(
        &query,
        &generate_records(1),
        &StateQuery::default(),
        usize::MAX,
    );
    let count_rejected = |message: &Message| match message {
        Message::Rejected(rows) => rows.row_count,
        _ => 0,
    };
    let counts: Vec<usize> = polls
        .iter()
        .map(|poll| poll.iter().map(count_rejected).sum())
        .collect();
    assert_eq!(counts.iter().sum::<usize>(), GROUP_COUNT);
    assert!(counts.iter().all(|&count| count < GROUP_COUNT / 10));
}
