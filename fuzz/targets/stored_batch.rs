//! Mutated records of an ingest log entry. Decoding must fail, or give valid columns that survive
//! another round trip.
#![no_main]

use std::sync::LazyLock;

use weir_core::state::StoredBatch;
use weir_fuzz::{ALL_TYPE_FIELDS, BOUNDARY_VALUES_CSV, HttpSource, mutate_bytes};

static VALID_BYTES: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let source = HttpSource::new(ALL_TYPE_FIELDS);
    let records = source.decode_csv(BOUNDARY_VALUES_CSV);
    StoredBatch::from_records(&source.fields, &records)
        .encode()
        .unwrap()
});

libfuzzer_sys::fuzz_target!(|edits: &[u8]| {
    let mut bytes = VALID_BYTES.clone();
    mutate_bytes(&mut bytes, edits);
    let Ok(batch) = StoredBatch::decode(&bytes) else {
        assert_ne!(bytes, *VALID_BYTES);
        return;
    };
    for column in &batch.columns {
        column.to_data().validate_full().unwrap();
        assert_eq!(column.len(), batch.row_count);
    }
    let decoded = StoredBatch::decode(&batch.encode().unwrap()).unwrap();
    assert_eq!(decoded.fields, batch.fields);
    assert_eq!(decoded.row_count, batch.row_count);
    assert_eq!(decoded.columns, batch.columns);
});
