//! Registers a typed aggregate as a cell type for specs.

use std::sync::Arc;

use arrow_schema::FieldRef;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_core::{
    BuildContext, BuiltCell, CellError, CellKind, CellProperties, ConfigError, Context, Contract,
    CumulativeRelease, Fields, Kind, Output, Port, Prepared, Records, RejectReason, Rejecter,
    RowErrors, Stage,
};

use super::row_encoder::{RowEncoder, to_arrow_fields};
use super::state::{ResultEncoder, TypedInput, TypedState};
use super::table::TypedBatch;
use super::{Aggregate, AggregateConfig};
use crate::aggregate_cell::{AggregateCell, ReleaseOptions};

/// An aggregate that is written in Rust. It has no settings.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NoSettings {}

impl<C: AggregateConfig> Aggregate<C> {
    /// Converts the aggregate to a cell type for a [`Registry`](weir_core::Registry).
    ///
    /// Serde deserializes the `input` fields of each record into `C::Data`, by name. `build_row`
    /// converts each key and result to a struct, which serde serializes into the `output` fields. A
    /// timestamp is an `i64` of microseconds, and a decimal is a `String`.
    ///
    /// # Errors
    ///
    /// This method does not fail. The cell reports errors as follows:
    ///
    /// - A spec fails to load if the cell's input lacks one of the `input` fields, or has it with
    ///   another type.
    /// - A record is rejected if it cannot be deserialized, as with a null for a field that is not
    ///   an `Option`.
    /// - A group is rejected if `build_row` panics, or if its struct does not match `output`.
    ///
    /// # Examples
    ///
    /// ```
    /// # use serde::{Deserialize, Serialize};
    /// # use weir_aggregate::{Aggregate, AggregateConfig};
    /// # use weir_core::{Registry, Type};
    /// #[derive(Clone, Serialize, Deserialize)]
    /// struct Usage {
    ///     customer: String,
    ///     bytes: i64,
    /// }
    ///
    /// struct TotalUsage;
    ///
    /// impl AggregateConfig for TotalUsage {
    ///     type Data = Usage;
    ///     type Key = String;
    ///     type Result = i64;
    ///
    ///     fn group_by(&self, usage: &Usage) -> String {
    ///         usage.customer.clone()
    ///     }
    ///
    ///     fn initial_value(&self) -> i64 {
    ///         0
    ///     }
    ///
    ///     fn aggregate_op(&self, total: &mut i64, usage: &Usage) {
    ///         *total += usage.bytes;
    ///     }
    /// }
    ///
    /// let fields = [("customer", Type::String), ("bytes", Type::Int)];
    /// let kind = Aggregate::new(TotalUsage).into_kind(fields, fields, |customer, total| Usage {
    ///     customer: customer.clone(),
    ///     bytes: *total,
    /// });
    /// Registry::default().add("total_usage", kind);
    /// ```
    pub fn into_kind<Row: Serialize + 'static>(
        self,
        input: impl Into<Fields>,
        output: impl Into<Fields>,
        build_row: fn(&C::Key, &C::Result) -> Row,
    ) -> Kind {
        let input_fields = input.into();
        let output_fields = output.into();
        Kind::with(Contract::AGGREGATE, move |NoSettings {}| TypedKind {
            aggregate: self.clone(),
            input_fields: input_fields.clone(),
            output_fields: output_fields.clone(),
            build_row,
        })
    }
}

struct TypedKind<C: AggregateConfig, Row> {
    aggregate: Aggregate<C>,
    input_fields: Fields,
    output_fields: Fields,
    build_row: fn(&C::Key, &C::Result) -> Row,
}

impl<C: AggregateConfig, Row> TypedKind<C, Row> {
    /// Returns the input column of each of `input_fields`, and reports each that is missing.
    fn resolve_input_columns(&self, context: &mut BuildContext<'_>) -> Vec<usize> {
        let mut columns = Vec::new();
        for field in self.input_fields.iter() {
            match context.input.index_of(&field.name) {
                Some(column) if context.input[column].ty == field.ty => columns.push(column),
                _ => {
                    let message = format!(
                        "the cell needs a field `{}` of type {}",
                        field.name, field.ty
                    );
                    let hint = format!("its input has {}", context.input);
                    context.report_error(&[], ConfigError::new(message).with_hint(hint));
                }
            }
        }
        columns
    }

    /// Returns the output fields that hold the key, and reports if they are not the first ones.
    fn resolve_key_fields(&self, context: &mut BuildContext<'_>) -> Fields {
        let names = &self.aggregate.group_by;
        let fields: Fields = self
            .output_fields
            .iter()
            .take(names.len())
            .cloned()
            .collect();
        if !fields.names().eq(names) {
            let error = ConfigError::new("`with_group_by` does not name the first output fields")
                .with_hint(format!("the output has {}", self.output_fields));
            context.report_error(&[], error);
        }
        fields
    }
}

impl<C: AggregateConfig, Row: Serialize + 'static> CellKind for TypedKind<C, Row> {
    fn build(&self, context: &mut BuildContext<'_>) -> Option<BuiltCell> {
        let stage = Arc::new(DeserializeStage {
            aggregate: self.aggregate.clone(),
            columns: self.resolve_input_columns(context),
            arrow_fields: to_arrow_fields(&self.input_fields),
            rejecter: context.create_rejecter(),
        });
        let key_fields = self.resolve_key_fields(context);
        let encoder = RowEncoder::<C, Row>::new(self.build_row, self.output_fields.clone());
        let encode_results: ResultEncoder<C> =
            Box::new(move |table, release| encoder.encode_table(table, release));
        let state = TypedState::<C, DeserializedBatch<C>>::new(
            self.aggregate.clone(),
            key_fields.clone(),
            encode_results,
        );
        let releases_at_end = self.aggregate.config.release_on_end_data();
        let options = ReleaseOptions {
            releases_at_end,
            archives_resets: context.is_serving,
        };
        let cell = AggregateCell::new(context.name, state, options);
        let properties = CellProperties {
            group_by: self.aggregate.group_by.clone(),
            key_fields: (!key_fields.is_empty()).then_some(key_fields),
            ..self.aggregate.create_properties(&self.output_fields)
        };
        Some(BuiltCell::staged(self.output_fields.clone(), cell, stage).with_properties(properties))
    }
}

/// Deserializes records into `C::Data`, on any worker.
struct DeserializeStage<C: AggregateConfig> {
    aggregate: Aggregate<C>,
    columns: Vec<usize>,
    /// The field of each of `columns`.
    arrow_fields: Vec<FieldRef>,
    rejecter: Rejecter,
}

struct DeserializedBatch<C: AggregateConfig> {
    batch: TypedBatch<C>,
    upstream_release: Option<CumulativeRelease>,
}

impl<C: AggregateConfig> TypedInput<C> for DeserializedBatch<C> {
    fn into_batch(
        self,
        _: &mut Context<'_>,
    ) -> Result<(TypedBatch<C>, Option<CumulativeRelease>), CellError> {
        Ok((self.batch, self.upstream_release))
    }
}

impl<C: AggregateConfig> Stage for DeserializeStage<C> {
    type Output = DeserializedBatch<C>;

    fn prepare(
        &self,
        _: Port,
        records: Records,
        output: &mut Output,
    ) -> Result<Option<Prepared<Self::Output>>, CellError> {
        let columns = records.project_columns(&self.columns);
        let rows = serde_arrow::Deserializer::from_arrow(&self.arrow_fields, &columns)
            .map_err(|error| CellError::Internal(error.to_string()))?;
        let mut values = Vec::with_capacity(records.row_count);
        let mut errors = RowErrors::default();
        for (row, deserializer) in rows.iter().enumerate() {
            match C::Data::deserialize(deserializer) {
                Ok(value) => values.push(value),
                Err(error) => {
                    let message = format!("the record does not match the cell's type: {error}");
                    errors.push(row, RejectReason::Malformed, message);
                }
            }
        }
        let valid_records =
            self.rejecter
                .remove_failed_rows(&records, records.clone(), errors, output)?;
        output.counts.absorbed += values.len() as u64;
        let batch = DeserializedBatch {
            batch: match valid_records.cumulative {
                // A retraction may remove single records.
                Some(_) => TypedBatch::Records(Arc::new(values)),
                None => self.aggregate.prepare_batch(values),
            },
            upstream_release: valid_records.cumulative,
        };
        Ok(Some(Prepared::new(batch, records.memory_size())))
    }
}
