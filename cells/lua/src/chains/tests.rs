use std::sync::Arc;
use std::time::Duration;

use arrow_array::Int64Array;
use weir_core::{Origin, PartitionId, Records, RowErrors, SequenceNumbers, Type};

use super::{Chains, Mode};
use crate::input::InputBatch;
use crate::interpreter::Interpreter;
use crate::script::Script;

/// Adds a key for each record, and then fails if `v` is negative.
const SOURCE: &str = "function main(s)
  return s:aggregate(map(), function(counts, r) counts[r.v] = 1; assert(r.v >= 0); return counts end)
end";

fn create_chains() -> Chains {
    let script = Script {
        cell_name: "cell".into(),
        directory: Default::default(),
        file_name: "udf.lua".into(),
        function_name: "main".into(),
        arguments: Vec::new(),
        input_fields: [("v", Type::Int)].into(),
        memory_limit: 1 << 30,
        timeout: Duration::from_secs(60),
        sources: Default::default(),
        compiled_files: Default::default(),
    };
    script
        .sources
        .lock()
        .insert("udf.lua".into(), SOURCE.as_bytes().into());
    Interpreter::new(&Arc::new(script))
        .and_then(|interpreter| Chains::new(interpreter, Mode::Fold))
        .unwrap()
}

/// Folds one record for each of `values`, and returns the number of rejected ones.
fn fold_values(chains: &mut Chains, values: std::ops::Range<i64>) -> usize {
    let column = Int64Array::from_iter_values(values);
    let row_count = column.len();
    let origin = Origin {
        name: "test".into(),
        unit: None,
        partition: PartitionId::for_results("test"),
    };
    let records = Records {
        columns: vec![Arc::new(column)],
        row_count,
        origin,
        sequence_numbers: SequenceNumbers::from_first_line(1),
        cumulative: None,
    };
    let mut errors = RowErrors::default();
    chains
        .fold_records(&records, &vec![0; row_count], &mut errors)
        .unwrap();
    errors.into_rows().len()
}

/// The bytes that Lua allocates for 50 rejections into a map of `key_count` keys.
fn measure_rejection_bytes(key_count: i64) -> usize {
    let mut chains = create_chains();
    assert_eq!(fold_values(&mut chains, 0..key_count), 0);
    assert_eq!(fold_values(&mut chains, -1..0), 1);
    chains.interpreter.lua.gc_stop();
    let initial_bytes = chains.interpreter.lua.used_memory();
    for _ in 0..50 {
        assert_eq!(fold_values(&mut chains, -1..0), 1);
    }
    chains.interpreter.lua.used_memory() - initial_bytes
}

#[test]
fn rejection_cost_does_not_grow_with_the_accumulator() {
    let small_map_bytes = measure_rejection_bytes(10);
    let large_map_bytes = measure_rejection_bytes(20_000);
    assert!(
        large_map_bytes < 2 * small_map_bytes,
        "{large_map_bytes} bytes, against {small_map_bytes}"
    );
}

#[test]
fn undo_log_has_only_the_writes_of_the_failed_record() {
    let count_log_values = |key_count| {
        let mut chains = create_chains();
        fold_values(&mut chains, 0..key_count);
        let lua = &chains.interpreter.lua;
        let columns = lua.load("{ { -1 }, { 0 } }").eval().unwrap();
        let input = InputBatch {
            columns,
            group_ids: lua.create_sequence_from([1]).unwrap(),
        };
        assert!(chains.push_rows(&input, 0..1).unwrap().error.is_some());
        chains
            .interpreter
            .cursor
            .raw_get::<usize>(crate::cursor::LOG_LENGTH)
            .unwrap()
    };
    assert_eq!(count_log_values(20_000), count_log_values(10));
}
