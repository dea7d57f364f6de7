//! Collects the retried records of one cell in batches, each with its original origin.

use std::collections::HashMap;

use weir_core::{ColumnBuilder, Fields, Origin, PartitionId, Records, Scalar, SequenceNumber};

use super::record::Location;

const MAX_BATCH_ROWS: usize = 16_384;
const PARTITIONS_PER_CELL: u32 = 1 << 20;

/// Consecutive records of one origin, in the order of their lines.
struct OpenBatch {
    origin: Origin,
    lines: Vec<u64>,
    columns: Vec<ColumnBuilder>,
}

impl OpenBatch {
    fn can_append(&self, location: &Location<'_>) -> bool {
        self.lines.len() < MAX_BATCH_ROWS
            && self.lines.last() <= Some(&location.line)
            && *self.origin.name == *location.name
            && self.origin.unit == location.unit
    }

    fn into_records(self) -> Records {
        let sequence_numbers = self.lines.iter().copied().map(SequenceNumber::from_line);
        Records {
            sequence_numbers: sequence_numbers.collect(),
            columns: self
                .columns
                .into_iter()
                .map(ColumnBuilder::finish)
                .collect(),
            row_count: self.lines.len(),
            origin: self.origin,
            cumulative: None,
        }
    }
}

pub(super) struct BatchCollector {
    fields: Fields,
    /// The index of the first partition, which differs for each cell.
    first_partition: u32,
    /// Each origin is a partition, so that the records of one are never late because of another's.
    partitions: HashMap<String, u32>,
    batches: Vec<Records>,
    open_batch: Option<OpenBatch>,
}

impl BatchCollector {
    /// Creates a collector for the cell at `cell_index`, whose input has `fields`.
    pub fn new(cell_index: usize, fields: Fields) -> Self {
        Self {
            fields,
            first_partition: cell_index as u32 * PARTITIONS_PER_CELL,
            partitions: HashMap::new(),
            batches: Vec::new(),
            open_batch: None,
        }
    }

    fn create_batch(&mut self, location: &Location<'_>) -> OpenBatch {
        let next_index = self.first_partition + self.partitions.len() as u32;
        let entry = self.partitions.entry(location.name.to_owned());
        let partition = PartitionId::for_retry(*entry.or_insert(next_index));
        let types = self.fields.iter().map(|field| field.ty);
        OpenBatch {
            origin: Origin {
                name: location.name.into(),
                unit: location.unit,
                partition,
            },
            lines: Vec::new(),
            columns: types.map(|ty| ColumnBuilder::new(ty, 0)).collect(),
        }
    }

    /// Appends the record from `location`, which has one of `values` for each field.
    pub fn push_record(&mut self, location: &Location<'_>, values: &[Scalar]) {
        let complete_batch = self.open_batch.take_if(|batch| !batch.can_append(location));
        self.batches
            .extend(complete_batch.map(OpenBatch::into_records));
        let mut batch = match self.open_batch.take() {
            Some(batch) => batch,
            None => self.create_batch(location),
        };
        batch.lines.push(location.line);
        for (column, value) in batch.columns.iter_mut().zip(values) {
            column.push(value.as_value());
        }
        self.open_batch = Some(batch);
    }

    pub fn into_batches(self) -> impl Iterator<Item = Records> {
        let last_batch = self.open_batch.map(OpenBatch::into_records);
        self.batches.into_iter().chain(last_batch)
    }
}
