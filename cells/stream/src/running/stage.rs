//! The compiled settings of a `running` cell, and its parallel stage.

use std::sync::Arc;

use arrow_array::ArrayRef;
use weir_aggregate::RunningArguments;
use weir_core::expr::Expr;
use weir_core::{
    CellError, Fields, Output, Port, Prepared, Records, RejectReason, Rejecter, RowErrors, Stage,
    Type,
};
use weir_state::{Arguments, Keys};

use super::lag::Lag;
use super::scope::ColumnLayout;

/// The records of a key that the aggregate calls cover.
pub enum Frame {
    /// All records so far.
    Unbounded,
    /// This many records, including the current one.
    Rows(i64),
    /// The records whose time is at most `length` microseconds before that of the current one.
    Range {
        time_column: usize,
        time_name: String,
        length: i64,
    },
}

pub struct RunningPlan {
    pub key_columns: Vec<usize>,
    pub key_fields: Fields,
    pub key_types: Arc<[Type]>,
    pub frame: Frame,
    /// In microseconds.
    pub ttl: Option<i64>,
    pub arguments: RunningArguments,
    pub lags: Vec<Lag>,
    pub select: Vec<Expr>,
    pub layout: ColumnLayout,
    /// The index in `layout` of each output column.
    pub output_columns: Vec<usize>,
    pub rejecter: Rejecter,
}

pub struct RunningBatch {
    pub records: Records,
    pub keys: Keys,
    pub arguments: Arguments,
    /// The argument of each `lag`.
    pub lag_values: Vec<ArrayRef>,
    /// The records to reject. The cell merges them with its own rejections, in input order.
    pub errors: RowErrors,
}

impl Stage for RunningPlan {
    type Output = RunningBatch;

    fn prepare(
        &self,
        _: Port,
        records: Records,
        _: &mut Output,
    ) -> Result<Option<Prepared<RunningBatch>>, CellError> {
        let mut errors = RowErrors::default();
        if let Frame::Range {
            time_column,
            time_name,
            ..
        } = &self.frame
        {
            errors.push_null_rows(
                &records.columns[*time_column],
                RejectReason::Malformed,
                || format!("the time field `{time_name}` is null"),
            );
        }
        let arguments = self.arguments.evaluate(&records, &mut errors)?;
        let mut lag_values = Vec::with_capacity(self.lags.len());
        for lag in &self.lags {
            lag_values.push(lag.value.evaluate_records(&records, &mut errors)?);
        }
        let key_columns = records.project_columns(&self.key_columns);
        let keys = Keys::encode(&self.key_types, &key_columns, records.row_count);
        let byte_count = records.memory_size() + keys.memory_size();
        let batch = RunningBatch {
            records,
            keys,
            arguments,
            lag_values,
            errors,
        };
        Ok(Some(Prepared::new(batch, byte_count)))
    }
}
