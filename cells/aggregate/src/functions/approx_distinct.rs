//! `approx_distinct`: an exact set of hashes while it is small, then HyperLogLog.

use hashbrown::HashSet;
use serde::{Deserialize, Serialize};
use weir_core::expr::Expr;
use weir_core::state::Bytes;
use weir_core::{Column, ConfigError, Type, Value};
use xxhash_rust::xxh3::xxh3_64;

use super::AggregateFunction;
use crate::accumulator::{Accumulator, ResultError, UpdateBatch};
use crate::binder::{Argument, CallBinder};

pub(super) const APPROX_DISTINCT: AggregateFunction = AggregateFunction::new(
    "approx_distinct(x)",
    "The number of distinct values, in 16 KiB: exact up to 1,024, then with a standard error of \
     0.8%",
    bind_approx_distinct,
)
.with_aliases(&["approx_count_distinct"]);

const REGISTER_COUNT: usize = 1 << 14;
const MAX_EXACT_HASHES: usize = 1024;

fn bind_approx_distinct(
    call: &mut CallBinder<'_>,
    arguments: &[Argument],
) -> Result<Expr, ConfigError> {
    Ok(call.add_accumulator("approx_distinct", arguments, Type::Int, ApproxDistinct))
}

#[derive(Clone)]
struct ApproxDistinct;

impl Accumulator for ApproxDistinct {
    type State = HyperLogLog;
    const GROWS_WITH_ROWS: bool = true;

    fn estimate_heap_size(sketch: &HyperLogLog) -> usize {
        match sketch {
            HyperLogLog::Sparse(hashes) => hashes.allocation_size(),
            HyperLogLog::Dense(registers) => registers.len(),
        }
    }

    fn create_state(&self) -> HyperLogLog {
        HyperLogLog::Sparse(HashSet::new())
    }

    fn update(&self, states: &mut [HyperLogLog], batch: &UpdateBatch<'_>) {
        let column = Column::new(batch.get_argument(0));
        batch.for_each_row(
            states,
            #[inline(always)]
            |sketch, row| sketch.add_hash(hash_value(column.get(row))),
        );
    }

    fn merge(&self, target: &mut HyperLogLog, source: &HyperLogLog, _: u64) {
        match (&mut *target, source) {
            (_, HyperLogLog::Sparse(hashes)) => {
                for &hash in hashes {
                    target.add_hash(hash);
                }
            }
            (HyperLogLog::Sparse(_), HyperLogLog::Dense(registers)) => {
                target.convert_to_dense(registers.clone())
            }
            (HyperLogLog::Dense(registers), HyperLogLog::Dense(source_registers)) => {
                for (register, &source_register) in
                    registers.iter_mut().zip(source_registers.iter())
                {
                    *register = source_register.max(*register);
                }
            }
        }
    }

    fn evaluate<'a>(
        &self,
        sketch: &'a HyperLogLog,
        _: &'a mut Vec<u8>,
    ) -> Result<Value<'a>, ResultError> {
        Ok(Value::Int(match sketch {
            HyperLogLog::Sparse(hashes) => hashes.len() as i64,
            HyperLogLog::Dense(registers) => estimate_cardinality(registers).round() as i64,
        }))
    }
}

/// These hashes are part of the store format.
#[inline(always)]
fn hash_value(value: Value<'_>) -> u64 {
    match value {
        Value::Text(text) => xxh3_64(text.as_bytes()),
        Value::Float(value) => xxh3_64(&value.to_le_bytes()),
        Value::Decimal(digits, _) => xxh3_64(&digits.to_le_bytes()),
        Value::Bool(value) => xxh3_64(&[value.into()]),
        other => xxh3_64(&other.as_int().to_le_bytes()),
    }
}

#[derive(Clone, Serialize, Deserialize)]
enum HyperLogLog {
    /// Every hash, up to `MAX_EXACT_HASHES`.
    Sparse(HashSet<u64>),
    /// For each register, the maximum number of leading zeros in its hashes, plus one.
    Dense(Bytes),
}

impl HyperLogLog {
    #[inline(always)]
    fn add_hash(&mut self, hash: u64) {
        match self {
            Self::Dense(registers) => {
                let register = &mut registers[hash as usize % REGISTER_COUNT];
                let leading_zeros = (hash | (REGISTER_COUNT as u64 - 1)).leading_zeros();
                *register = (*register).max(leading_zeros as u8 + 1);
            }
            Self::Sparse(hashes) => {
                if hashes.insert(hash) && hashes.len() > MAX_EXACT_HASHES {
                    self.convert_to_dense(vec![0; REGISTER_COUNT].into());
                }
            }
        }
    }

    /// Replaces a sparse sketch by `registers`, and adds its hashes to them.
    fn convert_to_dense(&mut self, registers: Bytes) {
        if let Self::Sparse(hashes) = std::mem::replace(self, Self::Dense(registers)) {
            for hash in hashes {
                self.add_hash(hash);
            }
        }
    }
}

/// Ertl's estimator (2017), which needs no bias table. The term for saturated registers is omitted,
/// because saturation takes 2^50 values.
fn estimate_cardinality(registers: &[u8]) -> f64 {
    let mut histogram = [0_u32; 256];
    for &register in registers {
        histogram[usize::from(register)] += 1;
    }
    let register_count = REGISTER_COUNT as f64;
    let empty_fraction = f64::from(histogram[0]) / register_count;

    let mut series = 0.0;
    let mut power = empty_fraction;
    for exponent in 0..40 {
        power *= power;
        series += power * 2_f64.powi(exponent);
    }
    let mut nonempty_sum = 0.0;
    for &count in histogram[1..=64].iter().rev() {
        nonempty_sum = (nonempty_sum + f64::from(count)) / 2.0;
    }
    let denominator = register_count * (empty_fraction + series) + nonempty_sum;
    register_count * register_count / (2.0 * std::f64::consts::LN_2) / denominator
}
