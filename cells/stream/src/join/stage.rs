//! The parallel stage of a `stream_join`: it computes the side, key and time of each record.

use arrow_buffer::BooleanBuffer;
use weir_core::{
    CellError, Column, IS_LEFT_FIELD, Output, Port, Prepared, Records, RejectReason, RowErrors,
    Side, Stage, to_row_mask,
};
use weir_state::Keys;

use super::plan::JoinPlan;

/// A batch of the combined input.
pub struct JoinBatch {
    pub records: Records,
    pub keys: Keys,
    /// The event time of each record. It is 0 without `time`, and unspecified for a failed record.
    pub times: Vec<i64>,
    is_left: BooleanBuffer,
    /// Whether no key field of each record is null.
    pub has_key: BooleanBuffer,
    /// The records to reject. The cell merges them with its own rejections, in input order.
    pub errors: RowErrors,
}

#[inline]
fn to_side(is_left: bool) -> Side {
    if is_left { Side::Left } else { Side::Right }
}

impl JoinBatch {
    #[inline]
    pub fn get_side(&self, row: usize) -> Side {
        to_side(self.is_left.value(row))
    }
}

impl Stage for JoinPlan {
    type Output = JoinBatch;

    fn prepare(
        &self,
        _: Port,
        records: Records,
        _: &mut Output,
    ) -> Result<Option<Prepared<JoinBatch>>, CellError> {
        let row_count = records.row_count;
        let mut errors = RowErrors::default();
        let is_left = &records.columns[records.columns.len() - 1];
        // A rejected pair that is retried belongs to no side.
        errors.push_null_rows(is_left, RejectReason::Malformed, || {
            format!("`{IS_LEFT_FIELD}` is null")
        });
        let is_left = to_row_mask(is_left);

        let mut has_key = BooleanBuffer::new_set(row_count);
        let mut key_columns = Vec::with_capacity(self.keys.len());
        for key in &self.keys {
            let column = key.evaluate_records(&records, &mut errors)?;
            if let Some(nulls) = column.nulls() {
                has_key = &has_key & nulls.inner();
            }
            key_columns.push(column);
        }
        let keys = Keys::encode(&self.key_types, &key_columns, row_count);

        let times = match &self.event_time {
            Some(event_time) => {
                let times = event_time
                    .expression
                    .evaluate_records(&records, &mut errors)?;
                if let Some(nulls) = times.nulls() {
                    for row in (!nulls.inner()).set_indices() {
                        let side = to_side(is_left.value(row));
                        let name = side.qualify_name(&event_time.field_names[side]);
                        let message = format!("the time field `{name}` is null");
                        errors.push(row, RejectReason::Malformed, message);
                    }
                }
                Column::new(&times).as_integers().to_vec()
            }
            None => vec![0; row_count],
        };
        let byte_count = records.memory_size() + keys.memory_size() + size_of_val(&times[..]);
        let batch = JoinBatch {
            records,
            keys,
            times,
            is_left,
            has_key,
            errors,
        };
        Ok(Some(Prepared::new(batch, byte_count)))
    }
}
