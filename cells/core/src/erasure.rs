//! The value that an erasure removes, and the outcome for one cell.

use std::fmt;

use arrow_array::ArrayRef;

use crate::time::TimeFormat;
use crate::{Column, Type, Value, number};

/// A field and one of its values, all traces of which must be removed.
///
/// The `Debug` output omits the value, so that it cannot reach a log.
#[derive(Clone)]
pub struct ErasedKey {
    /// The field name.
    pub field: String,
    /// The value as text. It is parsed as the type of each column that it is compared with.
    pub value: String,
}

impl fmt::Debug for ErasedKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("ErasedKey")
            .field("field", &self.field)
            .finish_non_exhaustive()
    }
}

impl ErasedKey {
    /// Parses the value as `ty`. Returns `None` if it is not a value of that type.
    pub fn parse_value(&self, ty: Type) -> Option<Value<'_>> {
        let text = self.value.as_bytes();
        match ty {
            Type::Null => None,
            Type::String | Type::Json => Some(Value::Text(&self.value)),
            Type::Bool => number::parse_bool(text).ok().map(Value::Bool),
            Type::Timestamp => TimeFormat::default().parse(text).ok().map(Value::Time),
            Type::Int | Type::Wide | Type::Float | Type::Decimal { .. } => {
                number::parse(text, ty).ok()
            }
        }
    }

    /// Returns whether each row of `array`, which has type `ty`, equals the value. In a `json`
    /// column, the JSON string of the value matches too.
    pub fn match_rows(&self, array: &ArrayRef, ty: Type) -> Vec<bool> {
        let Some(expected) = self.parse_value(ty) else {
            return vec![false; array.len()];
        };
        let mut json = Vec::new();
        crate::text::write_json(&mut json, expected, Type::String, None);
        let column = Column::new(array);
        let is_match = |value: Value<'_>| {
            value == expected || (ty == Type::Json && value.as_text().as_bytes() == json)
        };
        (0..array.len())
            .map(|row| is_match(column.get(row)))
            .collect()
    }
}

/// The result of [`CellState::erase_key`](crate::CellState::erase_key).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EraseOutcome {
    /// This number of groups, buckets, keys or records had the value, and none remains.
    Removed(u64),
    /// The field is not part of the cell's key. The state is unchanged.
    FieldNotInKey,
    /// The cell cannot search all of its state, so the value may remain.
    Unsearchable,
}

impl EraseOutcome {
    /// Returns the outcome after `count` more items have been removed from the same cell.
    pub fn add_removed(self, count: u64) -> Self {
        match self {
            Self::Removed(other_count) => Self::Removed(other_count + count),
            Self::FieldNotInKey => Self::Removed(count),
            Self::Unsearchable => self,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ColumnBuilder;

    fn match_values(text: &str, ty: Type, values: &[Value<'_>]) -> Vec<bool> {
        let key = ErasedKey {
            field: "customer".into(),
            value: text.into(),
        };
        assert!(!format!("{key:?}").contains(text));
        key.match_rows(&ColumnBuilder::collect(ty, values.iter().copied()), ty)
    }

    #[test]
    fn value_is_compared_as_the_column_type() {
        let integers = [Value::Int(7), Value::Int(70), Value::Null];
        assert_eq!(
            match_values("07", Type::Int, &integers),
            [true, false, false]
        );
        assert_eq!(match_values("x7", Type::Int, &integers), [false; 3]);

        let texts = [Value::Text("07"), Value::Text("7"), Value::Text("\"07\"")];
        assert_eq!(
            match_values("07", Type::String, &texts),
            [true, false, false]
        );
        assert_eq!(match_values("07", Type::Json, &texts), [true, false, true]);
    }
}
