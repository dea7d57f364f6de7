//! The `grid` cell.

use std::convert::Infallible;

use arrow_array::ArrayRef;
use arrow_array::cast::AsArray;
use arrow_array::types::Float64Type;
use schemars::JsonSchema;
use serde::Deserialize;
use weir_core::{
    BuildContext, BuiltCell, CellError, CellKind, Column, ColumnBuilder, ConfigError, Field,
    Output, Port, Prepared, Records, RejectReason, Rejecter, RowErrors, Stage, Type, Value,
    decimal,
};

use crate::position::{default_position, resolve_position};

/// Conversion to `f64` preserves the order and the distinctness of decimals with at most this many
/// digits, so comparing their floats is exact.
const MAX_EXACT_DIGITS: u8 = 15;
/// The exclusive upper bound of such a decimal's unscaled digits.
const EXACT_LIMIT: i64 = 10_i64.pow(MAX_EXACT_DIGITS as u32);

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Rounding {
    /// Rounds down to the grid line at or below the coordinate.
    #[default]
    Floor,
    /// Rounds to the nearest grid line. A tie rounds up.
    Nearest,
}

/// Snaps each coordinate of a record to a grid line. The rounding is exact for the decimal value as
/// it was written. The position fields become floats.
///
/// Records are not merged; to merge them, group by the position in an `aggregate`. A record with a
/// null coordinate is rejected.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GridSettings {
    /// The coordinate fields, one for each dimension. Any number of dimensions is supported.
    #[serde(default = "default_position")]
    position: Vec<String>,
    /// The distance between adjacent grid lines.
    #[serde(default = "default_size")]
    size: f64,
    /// How a coordinate is rounded to a grid line.
    #[serde(default)]
    rounding: Rounding,
}

fn default_size() -> f64 {
    0.0005
}

/// The grid lines of one axis, in fixed-point units of `10^-scale`.
///
/// The lines are the multiples of `step`. A value snaps to `line` if it is in the bin
/// `line - offset..line - offset + step`.
struct GridLines {
    step: i64,
    offset: i64,
    scale: u8,
    /// `10^scale`.
    scale_factor: f64,
    /// `1 / size`.
    inverse_size: f64,
    /// The distance from zero, in steps, from which lines could exceed [`EXACT_LIMIT`].
    max_steps: f64,
}

impl GridLines {
    /// Returns `None` if `size` is not positive or has too many digits.
    fn new(size: f64, rounding: Rounding) -> Option<Self> {
        let fraction_digits = match size.to_string().split_once('.') {
            Some((_, fraction)) => fraction.len(),
            None => 0,
        };
        // Half a step needs one more digit.
        let extra_digits = usize::from(rounding == Rounding::Nearest);
        let scale = u8::try_from(fraction_digits + extra_digits).ok()?;
        if scale > MAX_EXACT_DIGITS {
            return None;
        }
        let step = i64::try_from(decimal::from_float(size, scale)?).ok()?;
        if !(1..EXACT_LIMIT / 4).contains(&step) {
            return None;
        }
        Some(Self {
            step,
            offset: match rounding {
                Rounding::Floor => 0,
                Rounding::Nearest => step / 2,
            },
            scale,
            scale_factor: decimal::power_of_ten(scale) as f64,
            inverse_size: 1.0 / size,
            max_steps: (EXACT_LIMIT / step - 2) as f64,
        })
    }

    /// Converts the number `value` to a float that is in the same bin.
    fn convert_to_float(&self, value: Value<'_>) -> f64 {
        match value {
            Value::Decimal(digits, scale) if scale > self.scale => {
                let divisor = decimal::power_of_ten(scale - self.scale);
                decimal::to_float(digits.div_euclid(divisor), self.scale)
            }
            other => other.to_float(),
        }
    }

    /// Returns the line of `value`, or `None` if the line has too many digits to be exact.
    #[inline(always)]
    fn snap_value(&self, value: f64) -> Option<f64> {
        let steps = value * self.inverse_size + if self.offset > 0 { 0.5 } else { 0.0 };
        let is_in_range = steps.abs() < self.max_steps;
        if !is_in_range {
            return None;
        }
        let whole_steps = steps as i64 - i64::from(steps < 0.0);
        let mut line = whole_steps * self.step;
        // Rounding error can make the estimate wrong by one line, but only at the edge of a bin.
        if (steps - whole_steps as f64 - 0.5).abs() > 0.5 - (steps.abs() + 1.0) * 1e-14 {
            let reaches_bin =
                |line: i64| i64::from((line - self.offset) as f64 / self.scale_factor <= value);
            line += (reaches_bin(line) + reaches_bin(line + self.step) - 1) * self.step;
        }
        Some(line as f64 / self.scale_factor)
    }
}

impl CellKind for GridSettings {
    fn build(&self, context: &mut BuildContext<'_>) -> Option<BuiltCell> {
        let lines = GridLines::new(self.size, self.rounding);
        if lines.is_none() {
            let error = ConfigError::new(format!("{} is not a size for a grid", self.size))
                .with_hint("use a positive number of at most 14 digits");
            context.report_error(&["size"], error);
        }
        let columns = resolve_position(context, &self.position)?;
        let mut output_fields = context.input.to_vec();
        let mut coordinates = Vec::new();
        for (column, name) in columns.into_iter().zip(self.position.clone()) {
            output_fields[column] = Field::new(&name, Type::Float);
            coordinates.push(CoordinateField { name, column });
        }
        let stage = GridStage {
            lines: lines?,
            coordinates,
            rejecter: context.create_rejecter(),
        };
        Some(BuiltCell::stateless(
            output_fields.into_iter().collect(),
            stage,
        ))
    }
}

struct CoordinateField {
    name: String,
    column: usize,
}

struct GridStage {
    lines: GridLines,
    coordinates: Vec<CoordinateField>,
    rejecter: Rejecter,
}

impl GridStage {
    /// Snaps `array`, the values of the field `name`. Adds an error for each row that has no line.
    fn snap_column(&self, name: &str, array: &ArrayRef, errors: &mut RowErrors) -> ArrayRef {
        errors.push_null_rows(array, RejectReason::Malformed, || {
            format!("`{name}` is null")
        });
        let column = Column::new(array);
        let mut snapped = ColumnBuilder::new(Type::Float, array.len());
        let mut failed_rows = Vec::new();
        if let Some(floats) = array.as_primitive_opt::<Float64Type>() {
            let lines = floats
                .values()
                .iter()
                .map(|&value| self.lines.snap_value(value));
            snapped.extend_floats(lines, &mut failed_rows);
        } else {
            let floats = (0..array.len()).map(|row| self.lines.convert_to_float(column.get(row)));
            let lines = floats.map(|value| self.lines.snap_value(value));
            snapped.extend_floats(lines, &mut failed_rows);
        }
        for row in failed_rows {
            let value = column.get(row);
            let message = format!("the grid line for `{name}` = {value} has more than 15 digits");
            errors.push(row, RejectReason::Limit, message);
        }
        snapped.finish()
    }
}

impl Stage for GridStage {
    type Output = Infallible;

    fn prepare(
        &self,
        _: Port,
        records: Records,
        output: &mut Output,
    ) -> Result<Option<Prepared<Self::Output>>, CellError> {
        let mut snapped = records.clone();
        let mut errors = RowErrors::default();
        for CoordinateField { name, column } in &self.coordinates {
            snapped.columns[*column] =
                self.snap_column(name, &records.columns[*column], &mut errors);
        }
        let snapped = self
            .rejecter
            .remove_failed_rows(&records, snapped, errors, output)?;
        output.pass_records(snapped);
        Ok(None)
    }
}
