//! The library interface of `period`, for a program that reads its records one at a time.

use serde::{Deserialize, Serialize};
use weir_core::{
    BuildContext, CellError, ColumnBuilder, ConfigError, Fields, Message, Output, Records, Scalar,
    SequenceNumbers, Type, Value, decimal, time,
};

use super::cell::{PeriodCell, Sequence};
use super::settings::PeriodSettings;

/// The index of `message` among the columns of a rejected row.
const REJECTED_MESSAGE_COLUMN: usize = 2;
/// The index of `record` among the columns of a rejected row.
const REJECTED_RECORD_COLUMN: usize = 4;

/// An error from [`Periods::new`] or [`Periods::next`].
#[derive(Debug, thiserror::Error)]
pub enum PeriodError {
    /// The settings are invalid. The list has one error for each invalid setting.
    #[error("{}", .0.iter().map(ConfigError::to_string).collect::<Vec<_>>().join("\n"))]
    Settings(Vec<ConfigError>),
    /// The record is invalid and has had no effect. The caller can continue with the next record.
    #[error("the record is rejected: {0}")]
    Rejected(String),
    /// The row of the period that the record closed cannot be computed. The record itself has been
    /// aggregated, and the caller can continue with the next record.
    #[error(transparent)]
    Failed(#[from] CellError),
}

/// The input position of a row's last record. To get the rows that follow that row, pass the
/// bookmark to [`Periods::resume`], and read the input from `position`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bookmark<B> {
    /// The position that the caller passed to [`Periods::next`] with that record.
    pub position: B,
    sequence: Option<Sequence>,
}

/// The values of one period, in the order of [`Periods::fields`], and the period's bookmark.
pub type PeriodRow<B> = (Vec<Scalar>, Bookmark<B>);

/// Runs the logic of the `period` cell synchronously, without a system.
///
/// `B` is the caller's type for a position in its input, such as a byte offset.
///
/// # Examples
///
/// ```
/// # use weir_core::time::MINUTE;
/// # use weir_core::{Scalar, Type};
/// # use weir_time::{PeriodSettings, Periods};
/// let settings = PeriodSettings {
///     time: Some("at".into()),
///     every: Some("1h".into()),
///     select: [("kw".into(), "max(kw)".into())].into(),
///     ..PeriodSettings::default()
/// };
/// let mut periods = Periods::new([("at", Type::Timestamp), ("kw", Type::Int)], &settings)?;
/// let create_record = |minute: i64, kw: i64| [Scalar::Time(minute * MINUTE), Scalar::Int(kw)];
///
/// assert_eq!(periods.next(Some(&create_record(0, 5)), 1)?, None);
/// assert_eq!(periods.next(Some(&create_record(30, 7)), 2)?, None);
///
/// // The third record is outside the first hour, so it closes that period.
/// let (row, bookmark) = periods.next(Some(&create_record(70, 3)), 3)?.unwrap();
/// assert_eq!(row, create_record(0, 7));
/// assert_eq!(bookmark.position, 2);
///
/// // The end of the input closes the second period.
/// let (row, _) = periods.next(None, 3)?.unwrap();
/// assert_eq!(row, create_record(60, 3));
/// # Ok::<(), weir_time::PeriodError>(())
/// ```
pub struct Periods<B> {
    cell: PeriodCell,
    input_fields: Fields,
    output_fields: Fields,
    /// The position of the open period's last record.
    last_position: Option<B>,
}

/// Returns whether a column of `field_type` can store `value` without conversion.
fn is_valid_value(value: Value<'_>, field_type: Type) -> bool {
    match (value, field_type) {
        (Value::Null, _) | (Value::Bool(_), Type::Bool) | (Value::Int(_), Type::Int) => true,
        (Value::Text(_), Type::String | Type::Json) => true,
        (Value::Float(value), Type::Float) => value.is_finite(),
        (Value::Time(instant), Type::Timestamp) => time::checked_instant(instant).is_some(),
        (Value::Decimal(digits, value_scale), Type::Decimal { precision, scale }) => {
            value_scale == scale && decimal::check_precision(digits, precision).is_some()
        }
        _ => false,
    }
}

impl<B> Periods<B> {
    /// Creates an aggregator for records that have `fields`. [`Periods`] has an example.
    ///
    /// # Errors
    ///
    /// Returns [`PeriodError::Settings`] if `settings` are invalid, as when they name a field that
    /// is not in `fields`.
    pub fn new(fields: impl Into<Fields>, settings: &PeriodSettings) -> Result<Self, PeriodError> {
        let mut context = BuildContext {
            name: "period",
            input: fields.into(),
            ..BuildContext::default()
        };
        match settings.build_cell(&mut context) {
            Some((cell, output_fields)) if context.errors.is_empty() => Ok(Self {
                cell,
                input_fields: context.input,
                output_fields,
                last_position: None,
            }),
            _ => {
                let errors = context.errors.into_iter().map(|(_, error)| error);
                Err(PeriodError::Settings(errors.collect()))
            }
        }
    }

    /// Continues after the row that had `bookmark`, so that the periods keep their alignment. Call
    /// it before the first record.
    ///
    /// # Examples
    ///
    /// ```
    /// # use weir_core::time::MINUTE;
    /// # use weir_core::{Scalar, Type};
    /// # use weir_time::{PeriodSettings, Periods};
    /// # let settings = PeriodSettings {
    /// #     time: Some("at".into()),
    /// #     every: Some("1h".into()),
    /// #     ..PeriodSettings::default()
    /// # };
    /// let fields = [("at", Type::Timestamp)];
    /// let records = [[Scalar::Time(0)], [Scalar::Time(70 * MINUTE)]];
    /// let mut periods = Periods::new(fields, &settings)?;
    /// periods.next(Some(&records[0]), 1)?;
    /// let (_, bookmark) = periods.next(Some(&records[1]), 2)?.unwrap();
    ///
    /// let mut resumed = Periods::new(fields, &settings)?.resume(&bookmark);
    /// resumed.next(Some(&records[bookmark.position]), 2)?;
    /// let (row, _) = resumed.next(None, 2)?.unwrap();
    /// assert_eq!(row, [Scalar::Time(60 * MINUTE)]);
    /// # Ok::<(), weir_time::PeriodError>(())
    /// ```
    pub fn resume(mut self, bookmark: &Bookmark<B>) -> Self {
        self.cell.sequence.clone_from(&bookmark.sequence);
        self
    }

    /// Returns the fields of the output rows.
    pub fn fields(&self) -> &Fields {
        &self.output_fields
    }

    /// Aggregates `record`, and returns the row of the period that it closes, if any. [`Periods`]
    /// has an example.
    ///
    /// `position` is the position in the input after `record`. A `record` of `None` marks the end
    /// of the input, which closes the open period.
    ///
    /// # Errors
    ///
    /// - [`PeriodError::Rejected`] if `record` does not match the input fields, if its time is
    ///   null, or if an expression fails for it.
    /// - [`PeriodError::Failed`] if the row of the closed period cannot be computed, as after an
    ///   overflow.
    pub fn next(
        &mut self,
        record: Option<&[Scalar]>,
        position: B,
    ) -> Result<Option<PeriodRow<B>>, PeriodError> {
        // The closed period belongs to the sequence that was current before `record`.
        let sequence = self.cell.sequence.clone();
        let mut output = Output::default();
        match record {
            Some(record) => {
                let batch = self.cell.stage.prepare_batch(self.create_batch(record)?)?;
                self.cell.process_batch(batch, &mut output)?;
            }
            None => self.cell.close_open_period(&mut output)?,
        }
        let row_position = if output.counts.passed > 0 {
            Some(position)
        } else if output.counts.absorbed > 0 {
            self.last_position.replace(position)
        } else if record.is_none() {
            self.last_position.take()
        } else {
            None
        };
        match (output.messages.pop(), row_position) {
            (Some(Message::Rejected(rejected)), _) => {
                let columns = rejected.column_views();
                let message = columns[REJECTED_MESSAGE_COLUMN].get(0).to_string();
                // The stage counts no record as received, but a rejected period counts as one.
                if output.counts.received == 0 {
                    return Err(PeriodError::Rejected(message));
                }
                let values = columns[REJECTED_RECORD_COLUMN].get(0);
                let message = format!("{message}; the period's values: {values}");
                Err(PeriodError::Failed(CellError::Data(message)))
            }
            (Some(Message::Records(row)), Some(position)) => {
                let columns = row.column_views();
                let values = columns.iter().map(|column| column.get(0).into()).collect();
                Ok(Some((values, Bookmark { position, sequence })))
            }
            _ => Ok(None),
        }
    }

    /// Converts `record` to a batch of one row.
    fn create_batch(&self, record: &[Scalar]) -> Result<Records, PeriodError> {
        if record.len() != self.input_fields.len() {
            return Err(PeriodError::Rejected(format!(
                "the record has {} values, but the fields are {}",
                record.len(),
                self.input_fields
            )));
        }
        let mut columns = Vec::with_capacity(record.len());
        for (field, scalar) in self.input_fields.iter().zip(record) {
            let value = scalar.as_value();
            if !is_valid_value(value, field.ty) {
                return Err(PeriodError::Rejected(format!(
                    "`{}` has type {}, and {scalar:?} is not a valid value of that type",
                    field.name, field.ty
                )));
            }
            columns.push(ColumnBuilder::collect(field.ty, [value]));
        }
        Ok(Records {
            columns,
            row_count: 1,
            origin: self.cell.origin.clone(),
            sequence_numbers: SequenceNumbers::from_first_line(1),
            cumulative: None,
        })
    }
}
