//! Computes the growth of one counter between readings, and classifies a decrease as jitter, a
//! dropout or a restart.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_core::{Type, Value, decimal};

/// A decrease of less than `baseline / JITTER_DIVISOR` is jitter. A reading that exceeds the old
/// baseline by at most the same fraction ends a dropout.
const JITTER_DIVISOR: u8 = 10;
/// A reading less than `baseline / RECOVERY_DIVISOR` below the old baseline also ends a dropout.
const RECOVERY_DIVISOR: u8 = 100;
/// The first reading after a large decrease is reported immediately if it is at most
/// `last_growth * MAX_GROWTH_FACTOR`.
const MAX_GROWTH_FACTOR: u8 = 100;

/// How to interpret a reading that is lower than the previous reading.
#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum OnFall {
    #[default]
    Detect,
    Restart,
}

/// A reading or a growth. All amounts of one counter have the same variant and scale.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
pub enum Amount {
    /// An integer, or the unscaled digits of a decimal.
    Exact(i128),
    Float(f64),
}

impl Amount {
    /// Returns `None` if `value` is not a number.
    pub fn from_value(value: Value<'_>) -> Option<Self> {
        match value {
            Value::Int(int) => Some(Self::Exact(int.into())),
            Value::Decimal(digits, _) => Some(Self::Exact(digits)),
            Value::Float(float) => Some(Self::Float(float)),
            _ => None,
        }
    }

    /// Returns `None` if the amount overflows `ty`.
    pub fn to_value(self, ty: Type) -> Option<Value<'static>> {
        match (self, ty) {
            (Self::Float(float), _) => float.is_finite().then_some(Value::Float(float)),
            (Self::Exact(int), Type::Int) => i64::try_from(int).ok().map(Value::Int),
            (Self::Exact(digits), _) => decimal::check_precision(digits, decimal::MAX_DIGITS)
                .map(|digits| Value::Decimal(digits, ty.scale())),
        }
    }

    pub fn is_negative(self) -> bool {
        self < self.to_zero()
    }

    fn to_zero(self) -> Self {
        self.multiply(0)
    }

    fn multiply(self, factor: u8) -> Self {
        match self {
            Self::Exact(digits) => Self::Exact(digits.saturating_mul(factor.into())),
            Self::Float(float) => Self::Float(float * f64::from(factor)),
        }
    }

    fn subtract(self, other: Self) -> Self {
        match (self, other) {
            (Self::Exact(left), Self::Exact(right)) => Self::Exact(left.saturating_sub(right)),
            (Self::Float(left), Self::Float(right)) => Self::Float(left - right),
            _ => unreachable!("the readings of a counter have one type"),
        }
    }

    fn add(self, other: Self) -> Self {
        self.subtract(other.to_zero().subtract(other))
    }
}

/// A large decrease. The next different reading classifies it as a restart or a dropout.
#[derive(Clone, Serialize, Deserialize)]
struct PendingDecrease {
    /// The baseline before the decrease.
    old_baseline: Amount,
    /// The part of the decreased reading that has been reported as growth.
    reported: Amount,
}

/// The state of one counter of one key. The field order is part of the store format.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Meter {
    /// The reading that growth is measured from.
    baseline: Option<Amount>,
    /// The last positive growth between two consecutive readings.
    last_growth: Option<Amount>,
    pending_decrease: Option<Box<PendingDecrease>>,
}

impl Meter {
    /// Creates a meter whose only reading is `baseline`, if any.
    pub fn with_baseline(baseline: Option<Amount>) -> Self {
        Self {
            baseline,
            ..Self::default()
        }
    }

    /// Applies the non-negative `reading`, and returns its growth, or `None` for the first reading.
    pub fn update(&mut self, reading: Amount, on_fall: OnFall) -> Option<Amount> {
        let baseline = self.baseline.replace(reading)?;
        let zero = reading.to_zero();
        if reading == baseline {
            return Some(zero);
        }
        let mut deferred_growth = zero;
        if let Some(decrease) = self.pending_decrease.take() {
            if on_fall == OnFall::Detect && decrease.is_ended_by(reading) {
                let new_baseline = if reading > decrease.old_baseline {
                    reading
                } else {
                    decrease.old_baseline
                };
                self.baseline = Some(new_baseline);
                return Some(
                    new_baseline
                        .subtract(decrease.old_baseline)
                        .subtract(decrease.reported),
                );
            }
            deferred_growth = baseline.subtract(decrease.reported);
        }
        let growth = if reading > baseline {
            let growth = reading.subtract(baseline);
            self.last_growth = Some(growth);
            growth
        } else if on_fall == OnFall::Restart {
            reading
        } else if baseline.subtract(reading).multiply(JITTER_DIVISOR) < baseline {
            self.baseline = Some(baseline);
            zero
        } else {
            let is_plausible = self
                .last_growth
                .is_none_or(|growth| reading <= growth.multiply(MAX_GROWTH_FACTOR));
            let reported = if is_plausible { reading } else { zero };
            self.pending_decrease = Some(Box::new(PendingDecrease {
                old_baseline: baseline,
                reported,
            }));
            reported
        };
        Some(growth.add(deferred_growth))
    }
}

impl PendingDecrease {
    /// Whether `reading` is back at the old baseline, which makes the decrease a dropout.
    fn is_ended_by(&self, reading: Amount) -> bool {
        if reading >= self.old_baseline {
            reading.subtract(self.old_baseline).multiply(JITTER_DIVISOR) <= self.old_baseline
        } else {
            self.old_baseline
                .subtract(reading)
                .multiply(RECOVERY_DIVISOR)
                < self.old_baseline
        }
    }
}
