//! The input of a cell that joins two streams.
//!
//! The rows of both sides are padded with nulls to one schema. The engine can therefore merge them
//! into large batches in input order, however finely the two sides alternate.

use std::ops::{Index, IndexMut};

use arrow_array::new_null_array;

use crate::{ColumnBuilder, Field, Fields, Records, Type, Value};

/// The name of the last field of a combined input. It is true in the rows of the left side.
pub const IS_LEFT_FIELD: &str = "is_left";

/// One of the two inputs of a stream join.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// The input that the key `left` names.
    Left,
    /// The input that the key `right` names.
    Right,
}

impl Side {
    /// Both sides, in the order of their fields in a combined input.
    pub const ALL: [Self; 2] = [Self::Left, Self::Right];

    /// Returns the spec key of the side, which is also the prefix of its fields.
    pub fn name(self) -> &'static str {
        match self {
            Self::Left => "left",
            Self::Right => "right",
        }
    }

    /// Returns the other side.
    #[inline]
    pub fn opposite(self) -> Self {
        match self {
            Self::Left => Self::Right,
            Self::Right => Self::Left,
        }
    }

    /// Returns the name that the field `name` of this side has in a combined input.
    pub fn qualify_name(self, name: &str) -> String {
        format!("{}.{name}", self.name())
    }

    /// Splits a name such as `left.price` into its side and its field name.
    pub fn split_name(qualified_name: &str) -> Option<(Self, &str)> {
        let (prefix, name) = qualified_name.split_once('.')?;
        let side = Self::ALL.into_iter().find(|side| side.name() == prefix)?;
        Some((side, name))
    }
}

/// One value for each [`Side`].
#[derive(Clone, Debug, Default)]
pub struct Sides<T> {
    /// The value of the left side.
    pub left: T,
    /// The value of the right side.
    pub right: T,
}

impl<T> Sides<T> {
    /// Calls `create_value` for the left side, and then for the right.
    pub fn from_fn(mut create_value: impl FnMut(Side) -> T) -> Self {
        Self {
            left: create_value(Side::Left),
            right: create_value(Side::Right),
        }
    }
}

impl<T> Index<Side> for Sides<T> {
    type Output = T;

    #[inline]
    fn index(&self, side: Side) -> &T {
        match side {
            Side::Left => &self.left,
            Side::Right => &self.right,
        }
    }
}

impl<T> IndexMut<Side> for Sides<T> {
    #[inline]
    fn index_mut(&mut self, side: Side) -> &mut T {
        match side {
            Side::Left => &mut self.left,
            Side::Right => &mut self.right,
        }
    }
}

impl Sides<Fields> {
    /// Returns the fields of the combined input: `left.NAME`, `right.NAME` and [`IS_LEFT_FIELD`].
    pub fn combine_fields(&self) -> Fields {
        let mut combined = Vec::new();
        for side in Side::ALL {
            let qualify = |field: &Field| Field::new(side.qualify_name(&field.name), field.ty);
            combined.extend(self[side].iter().map(qualify));
        }
        combined.push(Field::new(IS_LEFT_FIELD, Type::Bool));
        combined.into_iter().collect()
    }

    /// Converts `records`, which have the fields of `side`, to [`Self::combine_fields`].
    pub fn pad_records(&self, side: Side, records: &mut Records) {
        let row_count = records.row_count;
        let absent_fields = self[side.opposite()].iter();
        let nulls = absent_fields.map(|field| new_null_array(&field.ty.to_arrow(), row_count));
        let position = match side {
            Side::Left => records.columns.len(),
            Side::Right => 0,
        };
        records.columns.splice(position..position, nulls);
        let is_left = Value::Bool(side == Side::Left);
        let is_left = ColumnBuilder::repeat(Type::Bool, is_left, row_count);
        records.columns.push(is_left);
    }
}
