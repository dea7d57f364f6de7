//! The running totals of decimals and of floats.

use serde::{Deserialize, Serialize};
use weir_core::Value;
use weir_core::decimal::{self, MAX_DIGITS};

use crate::accumulator::ResultError;

/// Counts wraparounds, so that a total within range is correct in any order of addition.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct WrappingSum {
    pub digits: i128,
    /// Overflows minus underflows.
    pub wrap_count: i64,
    pub has_value: bool,
}

impl WrappingSum {
    #[inline(always)]
    pub fn add_digits(&mut self, digits: i128) {
        let (sum, has_wrapped) = self.digits.overflowing_add(digits);
        self.digits = sum;
        self.wrap_count += if has_wrapped {
            digits.signum() as i64
        } else {
            0
        };
        self.has_value = true;
    }

    /// Returns the sum as a decimal with `scale`.
    pub fn to_result(&self, scale: u8) -> Result<Value<'static>, ResultError> {
        match decimal::check_precision(self.digits, MAX_DIGITS) {
            Some(digits) if self.wrap_count == 0 => Ok(Value::Decimal(digits, scale)),
            _ => Err(ResultError::DecimalOverflow),
        }
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct CompensatedSum {
    /// It is -0.0 for a group with no values. No input is -0.0, so no other sum is.
    pub sum: f64,
    /// The sum of the rounding errors of all additions.
    pub compensation: f64,
}

impl CompensatedSum {
    /// Knuth's TwoSum.
    #[inline(always)]
    pub fn add_value(&mut self, value: f64) {
        let new_sum = self.sum + value;
        let rounded_value = new_sum - self.sum;
        self.compensation += (self.sum - (new_sum - rounded_value)) + (value - rounded_value);
        self.sum = new_sum;
    }

    pub fn get_total(&self) -> f64 {
        self.sum + self.compensation
    }
}
