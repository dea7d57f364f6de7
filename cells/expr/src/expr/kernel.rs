//! Runs a function over the rows of a batch. The loops are monomorphized for each function, with
//! its body inlined.

use std::fmt;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Float64Type;
use arrow_array::{Array, ArrayRef};
use arrow_buffer::{BooleanBuffer, NullBuffer};

use super::arguments::ArgumentList;
use crate::column::{Column, ColumnBuilder, build_primitive_array};
use crate::error::{ConfigError, ParseError, format_names};
use crate::field::Type;
use crate::value::Value;

/// The implementation of one function call: computes the result column for a batch.
pub(super) type Kernel = Arc<dyn Fn(&mut KernelContext<'_>) -> ArrayRef + Send + Sync>;

/// The result of a function for one row.
pub(super) type RowResult<'a> = Result<Value<'a>, KernelError>;

/// The reason why a function has no result for one row.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct KernelError(String);

impl KernelError {
    #[cold]
    pub fn new(message: impl Into<String>) -> Self {
        Self(message.into())
    }
}

impl From<ParseError> for KernelError {
    #[cold]
    fn from(error: ParseError) -> Self {
        Self(error.to_string())
    }
}

impl From<ConfigError> for KernelError {
    #[cold]
    fn from(error: ConfigError) -> Self {
        Self(error.to_string())
    }
}

/// Receives the index of a failed row and its error. The error is only formatted if it is used.
pub(super) type ErrorReporter<'a> = &'a mut dyn FnMut(usize, &dyn fmt::Display);

/// How a null argument affects the result.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum NullHandling {
    /// The result is null, and the function's body is not called.
    Propagate,
    /// The function's body is called with the null.
    PassToBody,
}

/// The input of a [`Kernel`] for one batch.
pub(super) struct KernelContext<'a> {
    pub arguments: &'a [ArrayRef],
    pub result_type: Type,
    pub row_count: usize,
    /// The rows to evaluate, or `None` for all. The other rows are null, and cannot fail.
    pub active_rows: Option<&'a BooleanBuffer>,
    pub report_error: ErrorReporter<'a>,
}

impl KernelContext<'_> {
    /// Returns the mask of the rows for which a result is computed, or `None` for all rows.
    pub fn compute_validity(&self, null_handling: NullHandling) -> Option<NullBuffer> {
        let mut validity = self.active_rows.cloned().map(NullBuffer::new);
        if null_handling == NullHandling::Propagate {
            for argument in self.arguments {
                validity = NullBuffer::union(validity.as_ref(), argument.nulls());
            }
        }
        validity.filter(|validity| validity.null_count() > 0)
    }

    #[cold]
    fn report_non_finite_result(&mut self, row: usize) {
        let values = self
            .arguments
            .iter()
            .map(|argument| Column::new(argument).get(row).to_string());
        let message = format!("there is no finite result for {}", format_names(values));
        (self.report_error)(row, &message);
    }

    /// Calls `body` for each active row without a null argument. `body` receives the arguments,
    /// and an empty scratch string in which it may build a text result.
    #[inline(always)]
    pub fn map_rows<A: ArgumentList>(
        &mut self,
        body: &impl for<'v> Fn(&[Value<'v>], &'v mut String) -> RowResult<'v>,
    ) -> ArrayRef {
        self.map_rows_with::<A>(NullHandling::Propagate, body)
    }

    /// Like [`map_rows`](Self::map_rows), but `null_handling` decides whether `body` sees nulls.
    #[inline(always)]
    pub fn map_rows_with<A: ArgumentList>(
        &mut self,
        null_handling: NullHandling,
        body: &impl for<'v> Fn(&[Value<'v>], &'v mut String) -> RowResult<'v>,
    ) -> ArrayRef {
        let validity = self.compute_validity(null_handling);
        let read_row = A::create_row_reader(self.arguments);
        let mut results = ColumnBuilder::new(self.result_type, self.row_count);
        let mut scratch = String::new();
        for row in 0..self.row_count {
            scratch.clear();
            if validity
                .as_ref()
                .is_none_or(|validity| validity.is_valid(row))
            {
                match body(&read_row(row), &mut scratch) {
                    Ok(Value::Float(value)) if !value.is_finite() => {
                        self.report_non_finite_result(row)
                    }
                    Ok(value) => {
                        results.push(value);
                        continue;
                    }
                    Err(error) => self.report_kernel_error(row, error),
                }
            }
            results.push(Value::Null);
        }
        results.finish()
    }

    #[cold]
    fn report_kernel_error(&mut self, row: usize, error: KernelError) {
        (self.report_error)(row, &error);
    }

    /// Applies `body` to `N` float arguments in a loop without branches. Only a batch with a
    /// non-finite result needs a second pass, which finds the failed rows.
    #[inline(always)]
    pub fn map_floats<const N: usize>(&mut self, body: impl Fn([f64; N]) -> f64) -> ArrayRef {
        let columns: [&[f64]; N] = std::array::from_fn(|index| {
            &self.arguments[index].as_primitive::<Float64Type>().values()[..self.row_count]
        });
        // Adding zero turns -0.0 into 0.0.
        let mut results: Vec<f64> = (0..self.row_count)
            .map(|row| body(std::array::from_fn(|index| columns[index][row])) + 0.0)
            .collect();
        let mut validity = self.compute_validity(NullHandling::Propagate);
        let are_all_finite = results
            .iter()
            .fold(true, |all, result| all & result.is_finite());
        if !are_all_finite {
            let finite_rows =
                BooleanBuffer::collect_bool(self.row_count, |row| results[row].is_finite());
            for row in (!&finite_rows).set_indices() {
                results[row] = 0.0;
                if validity
                    .as_ref()
                    .is_none_or(|validity| validity.is_valid(row))
                {
                    self.report_non_finite_result(row);
                }
            }
            validity = NullBuffer::union(validity.as_ref(), Some(&finite_rows.into()));
        }
        build_primitive_array::<Float64Type>(Type::Float, results, validity)
    }
}
