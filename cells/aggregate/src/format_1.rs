//! Converts the states that store format 1 saved for a call whose argument now has another type.
//!
//! In format 1, an expression of ints and literals such as `v / 2.0` was a float, and a quotient
//! had a smaller scale. A state's tag covers the argument types, so the tag identifies the
//! encoding. The daemon accepts such a change of type only from a format 1 checkpoint.

use hashbrown::HashMap;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use weir_core::decimal::MAX_DIGITS;
use weir_core::state::{self, Bytes, convert_number};
use weir_core::{CellError, Scalar, Type, Value};

use crate::accumulator::stored_value::{StoredValue, with_stored_type};
use crate::state_tag::{StateTag, format_identity, hash_identity};

/// The identities that one call may have had in format 1.
pub(crate) struct Format1Identities {
    function: String,
    /// The current argument types.
    argument_types: Vec<Type>,
    calls_by_tag: HashMap<StateTag, StoredCall>,
}

struct StoredCall {
    identity: String,
    argument_types: Vec<Type>,
}

/// Removes from the argument `text` of `function` the conversion that restores its format 1 type.
pub(crate) fn strip_conversion<'a>(function: &str, text: &'a str) -> &'a str {
    if function == "approx_distinct" {
        let cast = text
            .strip_prefix("CAST(")
            .and_then(|rest| rest.rsplit_once(" AS "));
        return cast.map_or(text, |(operand, _)| operand);
    }
    let operand = text
        .strip_prefix('(')
        .and_then(|rest| rest.strip_suffix(") as float"));
    operand.unwrap_or(text)
}

/// Lists the types that an argument of `function` with the current type `ty` may have had.
fn list_stored_types(function: &str, ty: Type) -> Vec<Type> {
    // The hashes of one type cannot be converted to the hashes of another.
    if function == "approx_distinct" || !ty.is_computed_decimal() {
        return vec![ty];
    }
    (0..=MAX_DIGITS)
        .map(Type::decimal)
        .chain([Type::Float])
        .collect()
}

impl Format1Identities {
    /// Lists the identities of a call to `function` whose text in format 1 was `stored_text`.
    pub fn new(function: &str, stored_text: &str, argument_types: Vec<Type>) -> Self {
        let mut combinations: Vec<Vec<Type>> = vec![Vec::new()];
        for &ty in &argument_types {
            let stored_types = list_stored_types(function, ty);
            for prefix in std::mem::take(&mut combinations) {
                for &stored_type in &stored_types {
                    combinations.push([&prefix[..], &[stored_type]].concat());
                }
            }
        }
        let mut calls_by_tag = HashMap::new();
        for argument_types in combinations {
            let identity = format_identity(stored_text, &argument_types);
            calls_by_tag.insert(
                hash_identity(&identity),
                StoredCall {
                    identity,
                    argument_types,
                },
            );
        }
        Self {
            function: function.to_owned(),
            argument_types,
            calls_by_tag,
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.calls_by_tag
            .values()
            .map(|call| call.identity.as_str())
    }

    /// If `saved` has states under one of the identities, returns them encoded for the current
    /// argument types.
    pub fn convert_states(
        &self,
        saved: &[(StateTag, Bytes)],
    ) -> Result<Option<Vec<u8>>, CellError> {
        for (tag, bytes) in saved {
            if let Some(call) = self.calls_by_tag.get(tag) {
                return self.convert_column(&call.argument_types, bytes).map(Some);
            }
        }
        Ok(None)
    }

    fn convert_column(&self, stored_types: &[Type], bytes: &[u8]) -> Result<Vec<u8>, CellError> {
        if stored_types == self.argument_types || self.function == "count" {
            return Ok(bytes.to_vec());
        }
        let old_type = stored_types[0];
        let new_type = self.argument_types[0];
        match self.function.as_str() {
            "sum" => convert_sums(bytes, old_type, new_type),
            "min" | "max" => convert_extremes(bytes, old_type, new_type),
            "first" | "last" | "min_by" | "max_by" | "latest" => {
                self.convert_arg_extremes(stored_types, bytes)
            }
            "mode" => convert_modes(bytes, new_type),
            "list" => with_stored_type!(old_type, T => convert_lists::<T>(bytes, new_type)),
            "count distinct" => convert_each(bytes, |set: Option<DistinctSet>| {
                set.map(|set| set.convert_values(old_type, new_type))
                    .transpose()
            }),
            function => Err(CellError::State(format!(
                "the state of `{function}` cannot be converted from {old_type} to {new_type}"
            ))),
        }
    }

    fn convert_arg_extremes(
        &self,
        stored_types: &[Type],
        bytes: &[u8],
    ) -> Result<Vec<u8>, CellError> {
        let get_rank_type = |types: &[Type]| types.get(1).copied().unwrap_or(Type::Null);
        // `latest` stores a `Scalar` for every type, because its value may be null.
        let get_value_type = |types: &[Type]| match self.function.as_str() {
            "latest" => Type::Null,
            _ => types[0],
        };
        let new_types = &self.argument_types;
        let rows = with_stored_type!(get_rank_type(stored_types), R => {
            with_stored_type!(get_value_type(stored_types), T => {
                decode_ranked_rows::<R, T>(bytes, get_rank_type(new_types), new_types[0])?
            })
        });
        with_stored_type!(get_rank_type(new_types), R => {
            with_stored_type!(get_value_type(new_types), T => encode_ranked_rows::<R, T>(&rows))
        })
    }
}

/// Decodes a column of `Old` states, and encodes the converted states.
fn convert_each<Old: DeserializeOwned, New: Serialize>(
    bytes: &[u8],
    convert: impl Fn(Old) -> Result<New, CellError>,
) -> Result<Vec<u8>, CellError> {
    let states: Vec<Old> = state::decode(bytes)?;
    let converted: Vec<New> = states.into_iter().map(convert).collect::<Result<_, _>>()?;
    state::encode(&converted)
}

fn convert_scalar(value: Value<'_>, new_type: Type) -> Result<Scalar, CellError> {
    convert_number(value, new_type).map(Scalar::from)
}

fn convert_to_digits(value: Value<'_>, new_type: Type) -> Result<i128, CellError> {
    match convert_number(value, new_type)? {
        Value::Decimal(digits, _) => Ok(digits),
        other => Err(CellError::State(format!(
            "the stored value {other} is not a {new_type}"
        ))),
    }
}

fn convert_extremes(bytes: &[u8], old_type: Type, new_type: Type) -> Result<Vec<u8>, CellError> {
    if old_type != Type::Float {
        return convert_each(bytes, |extreme: Scalar| {
            convert_scalar(extreme.as_value(), new_type)
        });
    }
    convert_each(bytes, |extreme: f64| {
        // The state of an empty group is infinite.
        if extreme.is_finite() {
            convert_scalar(Value::Float(extreme), new_type)
        } else {
            Ok(Scalar::Null)
        }
    })
}

fn convert_modes(bytes: &[u8], new_type: Type) -> Result<Vec<u8>, CellError> {
    convert_each(bytes, |stored_counts: Vec<(Scalar, u64)>| {
        let mut counts = HashMap::<Scalar, u64>::new();
        for (value, count) in stored_counts {
            let value = convert_scalar(value.as_value(), new_type)?;
            *counts.entry(value).or_default() += count;
        }
        Ok(counts)
    })
}

fn convert_lists<T: StoredValue>(bytes: &[u8], new_type: Type) -> Result<Vec<u8>, CellError> {
    convert_each(bytes, |items: Vec<(u64, T)>| {
        let mut converted = Vec::with_capacity(items.len());
        for (arrival_number, value) in items {
            converted.push((arrival_number, convert_scalar(value.as_value(), new_type)?));
        }
        Ok(converted)
    })
}

/// The state of `first`, `last`, `min_by`, `max_by` and `latest` for a non-empty group.
#[derive(Serialize, Deserialize)]
struct RankedRow<R, T> {
    rank: R,
    arrival_number: u64,
    value: T,
}

/// Decodes a column, and converts its ranks to `rank_type` and its values to `value_type`.
fn decode_ranked_rows<R: StoredValue, T: StoredValue>(
    bytes: &[u8],
    rank_type: Type,
    value_type: Type,
) -> Result<Vec<Option<RankedRow<Scalar, Scalar>>>, CellError> {
    let convert_row = |row: RankedRow<R, T>| {
        Ok(RankedRow {
            rank: convert_scalar(row.rank.as_value(), rank_type)?,
            arrival_number: row.arrival_number,
            value: convert_scalar(row.value.as_value(), value_type)?,
        })
    };
    let rows: Vec<Option<RankedRow<R, T>>> = state::decode(bytes)?;
    rows.into_iter()
        .map(|row| row.map(convert_row).transpose())
        .collect()
}

fn encode_ranked_rows<R: StoredValue, T: StoredValue>(
    rows: &[Option<RankedRow<Scalar, Scalar>>],
) -> Result<Vec<u8>, CellError> {
    let convert_row = |row: &RankedRow<Scalar, Scalar>| RankedRow {
        rank: R::from_value(row.rank.as_value()),
        arrival_number: row.arrival_number,
        value: T::from_value(row.value.as_value()),
    };
    let rows: Vec<_> = rows
        .iter()
        .map(|row| row.as_ref().map(convert_row))
        .collect();
    state::encode(&rows)
}

/// The state of a decimal sum.
#[derive(Serialize, Deserialize)]
struct DecimalTotal {
    digits: i128,
    wrap_count: i64,
    has_value: bool,
}

fn convert_sums(bytes: &[u8], old_type: Type, new_type: Type) -> Result<Vec<u8>, CellError> {
    if old_type == Type::Float {
        return convert_each(bytes, |(sum, compensation): (f64, f64)| {
            Ok(DecimalTotal {
                digits: convert_to_digits(Value::Float(sum + compensation), new_type)?,
                wrap_count: 0,
                has_value: sum != 0.0 || sum.is_sign_positive(),
            })
        });
    }
    convert_each(bytes, |total: DecimalTotal| {
        if total.wrap_count != 0 {
            return Err(CellError::State(format!(
                "a stored sum overflows {new_type}"
            )));
        }
        let digits = convert_to_digits(Value::Decimal(total.digits, old_type.scale()), new_type)?;
        Ok(DecimalTotal { digits, ..total })
    })
}

/// The state of `count(distinct)`. Duplicates that the conversion creates are dropped when the
/// accumulator decodes these lists as sets.
#[derive(Default, Serialize, Deserialize)]
struct DistinctSet {
    float_bits: Vec<u64>,
    decimal_digits: Vec<u128>,
    strings: Vec<String>,
}

impl DistinctSet {
    fn convert_values(self, old_type: Type, new_type: Type) -> Result<Self, CellError> {
        let floats = self
            .float_bits
            .into_iter()
            .map(|bits| Value::Float(f64::from_bits(bits)));
        let decimals = self
            .decimal_digits
            .into_iter()
            .map(|digits| Value::Decimal(digits as i128, old_type.scale()));
        let mut converted = Self::default();
        for value in floats.chain(decimals) {
            converted
                .decimal_digits
                .push(convert_to_digits(value, new_type)? as u128);
        }
        Ok(converted)
    }
}
