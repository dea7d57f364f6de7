//! Shared by the fuzz targets: cells built from a spec, and the invariants of every column.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::{Arc, LazyLock};

use weir_core::time::checked_instant;
use weir_core::{
    BuiltCell, CellError, Column, Context, DynCell, DynStage, ErasedBatch, Fields, IngestRequest,
    Input, Message, Output, Port, Records, Registry, RequestDecoder, Role, StateQuery, Type, Value,
    Workers, decimal,
};
use weir_spec::{Mode, Spec};

/// Fails any allocation above 512 MiB. The limit of libFuzzer works only with a sanitizer.
struct LimitedAllocator;

// SAFETY: each call either fails or is forwarded to the system allocator.
unsafe impl GlobalAlloc for LimitedAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if layout.size() > 512 << 20 {
            std::ptr::null_mut()
        } else {
            unsafe { System.alloc(layout) }
        }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: LimitedAllocator = LimitedAllocator;

static REGISTRY: LazyLock<Registry> = LazyLock::new(|| {
    let mut registry = Registry::default();
    weir_connectors::register_sources(&mut registry);
    weir_aggregate::register(&mut registry);
    weir_time::register(&mut registry);
    weir_transform::register(&mut registry);
    registry
});

/// Builds an `http_source` with `fields`, and the cell with `settings` that receives its records.
fn build_cells(fields: &str, settings: &str) -> (BuiltCell, BuiltCell) {
    let text = format!(
        "[cells.in]\ntype = 'http_source'\nfields = {{ {fields} }}\nroute.Record = 'target'\n\
         [cells.target]\n{settings}"
    );
    let spec = Spec::from_text("fuzz.toml", text).mode(Mode::Serve);
    let plan = spec
        .load(&REGISTRY)
        .unwrap_or_else(|error| panic!("{error}"));
    let mut cells = plan.nodes.into_iter().map(|node| node.built);
    (cells.next().unwrap(), cells.next().unwrap())
}

/// The request decoder of an `http_source`.
pub struct HttpSource {
    decoder: Arc<dyn RequestDecoder>,
    pub fields: Fields,
}

impl HttpSource {
    pub fn new(fields: &str) -> Self {
        let (built, _) = build_cells(fields, "type = 'aggregate'\nselect.n = 'count(*)'");
        let Role::Source(source) = built.role else {
            unreachable!("an `http_source` is a source")
        };
        Self {
            decoder: source.into_request_decoder().unwrap(),
            fields: built.fields,
        }
    }

    /// Decodes `body`, and checks the invariants of the result. Returns `None` if the request as a
    /// whole is invalid.
    pub fn decode_request(&self, content_type: &str, body: &[u8]) -> Option<Output> {
        let request = IngestRequest {
            body: body.to_vec(),
            headers: &[("content-type", content_type.as_bytes())],
            lines_before: 0,
            max_bytes: 1 << 20,
        };
        let output = self.decoder.decode(request).ok()?.output;
        assert!(output.counts.is_balanced());
        if let Some(records) = find_records(&output) {
            assert_valid_columns(records, &self.fields);
        }
        Some(output)
    }

    /// Decodes `csv`, all rows of which must be valid.
    pub fn decode_csv(&self, csv: &str) -> Records {
        let output = self.decode_request("text/csv", csv.as_bytes()).unwrap();
        assert_eq!(output.counts.rejected, 0);
        find_records(&output).unwrap().clone()
    }
}

/// Returns the first batch of records in `output`.
fn find_records(output: &Output) -> Option<&Records> {
    output.messages.iter().find_map(|message| match message {
        Message::Records(records) => Some(records),
        _ => None,
    })
}

/// One decoded record.
pub struct Row<'a> {
    pub line: u64,
    pub values: Vec<Value<'a>>,
}

/// Returns the records that a source has written to `output`.
pub fn collect_rows(output: &Output) -> Vec<Row<'_>> {
    let Some(records) = find_records(output) else {
        return Vec::new();
    };
    let columns = records.column_views();
    let read_row = |row| Row {
        line: records.sequence_numbers.get(row).line(),
        values: columns.iter().map(|column| column.get(row)).collect(),
    };
    (0..records.row_count).map(read_row).collect()
}

/// Panics unless each column passes Arrow's validation, and each value is valid for its type.
pub fn assert_valid_columns(records: &Records, fields: &Fields) {
    for (array, field) in records.columns.iter().zip(fields.iter()) {
        array.to_data().validate_full().unwrap();
        assert_eq!(array.len(), records.row_count);
        assert_eq!(array.data_type(), &field.ty.to_arrow());
        let column = Column::new(array);
        for row in 0..records.row_count {
            let value = column.get(row);
            let is_valid = match (value, field.ty) {
                (Value::Float(value), _) => {
                    value.is_finite() && value.to_bits() != (-0_f64).to_bits()
                }
                (Value::Decimal(digits, _), Type::Decimal { precision, .. }) => {
                    decimal::check_precision(digits, precision).is_some()
                }
                (Value::Time(instant), _) => checked_instant(instant).is_some(),
                (Value::Text(json), Type::Json) => {
                    serde_json::from_str::<&serde_json::value::RawValue>(json).is_ok()
                }
                _ => true,
            };
            assert!(is_valid, "{value:?} is not a valid {}", field.ty);
        }
    }
}

/// How often a large output is polled. The limit keeps each fuzz iteration short.
const MAX_POLL_COUNT: usize = 4;

/// Calls a stateful cell as the engine does.
pub struct CellHarness {
    stage: Option<Arc<DynStage>>,
    pub cell: Box<DynCell>,
    pub workers: Workers,
}

impl CellHarness {
    pub fn new(fields: &str, settings: &str) -> Self {
        let (_, built) = build_cells(fields, settings);
        let Role::Cell(cell) = built.role else {
            unreachable!("the cell must be stateful")
        };
        Self {
            stage: built.stage,
            cell,
            workers: Workers::new(1),
        }
    }

    /// Applies `call` to the cell, and polls the start of its output.
    pub fn call_cell(
        &mut self,
        call: impl FnOnce(&mut DynCell, &mut Context<'_>) -> Result<(), CellError>,
    ) -> Result<(), CellError> {
        let now = 1_800_000_000_000_000;
        let context = &mut Context {
            output: &mut Output::default(),
            now,
            active_time: now,
            workers: &self.workers,
        };
        call(&mut *self.cell, context)?;
        for _ in 0..MAX_POLL_COUNT {
            if !self.cell.poll_output(context)? {
                break;
            }
        }
        Ok(())
    }

    /// Runs one epoch with `records` as its input.
    pub fn run_epoch(&mut self, records: Records) -> Result<(), CellError> {
        let batch = match &self.stage {
            Some(stage) => {
                let prepared = stage.prepare(Port::Main, records, &mut Output::default())?;
                prepared.map(|prepared| prepared.value)
            }
            None => Some(ErasedBatch::new(records)),
        };
        if let Some(batch) = batch {
            self.call_cell(|cell, context| cell.handle_input(Input::Data(batch), context))?;
        }
        self.call_cell(|cell, context| cell.advance_time(context))
    }

    /// Returns the number of rows in the first batches of the result of `query`, or 0 if the cell
    /// has no state to query.
    pub fn count_query_rows(&mut self, query: &StateQuery) -> Result<usize, CellError> {
        let Some(state) = self.cell.state().as_queryable() else {
            return Ok(0);
        };
        let mut poll_results = state.query_state(query, &self.workers)?;
        let mut row_count = 0;
        for _ in 0..MAX_POLL_COUNT {
            for message in poll_results(&self.workers)? {
                if let Message::Records(records) = message {
                    row_count += records.row_count;
                }
            }
        }
        Ok(row_count)
    }
}

/// Applies `edits` to the valid encoding `bytes`, so that the fuzzer reaches deep into a format
/// without seeds of it.
///
/// Each edit is a two-byte offset, a control byte, and the bytes to insert. The low four bits of
/// the control byte are the number of bytes to insert. If its high bit is set, bits 4 to 6 are the
/// number of bytes to remove. Otherwise the edit overwrites, which keeps length prefixes valid.
pub fn mutate_bytes(bytes: &mut Vec<u8>, mut edits: &[u8]) {
    while let [offset_low, offset_high, control, rest @ ..] = edits {
        let start =
            usize::from(u16::from_le_bytes([*offset_low, *offset_high])) % (bytes.len() + 1);
        let inserted;
        (inserted, edits) = rest.split_at(rest.len().min(usize::from(control & 15)));
        let removed_count = if control & 0x80 == 0 {
            inserted.len()
        } else {
            usize::from(control >> 4 & 7)
        };
        let end = bytes.len().min(start + removed_count);
        bytes.splice(start..end, inserted.iter().copied());
    }
}

/// A field of each type.
pub const ALL_TYPE_FIELDS: &str = "t = 'timestamp', s = 'string', i = 'int', f = 'float', \
    d = 'decimal(9,2)', e = 'decimal(38,30)', b = 'bool', j = 'json'";

/// CSV for [`ALL_TYPE_FIELDS`] with typical values, nulls, and the bounds of each type.
pub const BOUNDARY_VALUES_CSV: &str = r#"t,s,i,f,d,e,b,j
2026-03-29T00:30:15Z, Zoë-42 and a longer tail,7,2.5,10.25,0.5,true,"{""a"":[1,{""b"":""x""}]}"
1970-01-01T00:00:00Z,"",0,0,0,0,false,[]
,,,,,,false,
9999-12-31T23:59:59.999999Z,1e3,9223372036854775807,1.7976931348623157e308,9999999.99,99999999.999999999999999999999999999999,,1e999
0000-01-01T00:00:00Z,2026-10-25 02:30,-9223372036854775808,-5e-324,-9999999.99,-1e-30,true,"""%_\\"""
"#;
