//! Typed readers for the arguments of a function.
//!
//! A kernel names its argument types as a type parameter, such as `(TextArg, IntArg)`. The variant
//! of each [`Value`] is then known at compile time, and the loop has no branch on it.
//!
//! An `#[inline]` attribute on a closure is only allowed in argument position, which is why
//! closures are passed through `identity`.

use std::convert::identity;

use arrow_array::ArrayRef;
use arrow_array::cast::AsArray;
use arrow_array::types::Float64Type;

use crate::column::Column;
use crate::value::Value;

/// The type of one argument. Except for [`AnyArg`], a null row reads as an unspecified value.
pub(super) trait Argument {
    /// Returns a function from a row index to the value of `array` in that row.
    fn create_reader<'a>(array: &'a ArrayRef) -> impl Fn(usize) -> Value<'a>;
}

/// An argument whose type is dispatched on for each row.
pub(super) struct AnyArg;
/// An int, or a timestamp as its microseconds.
pub(super) struct IntArg;
/// A float.
pub(super) struct FloatArg;
/// A string, or JSON text.
pub(super) struct TextArg;

/// In place of the arguments: the index of the row, as an int.
pub(super) struct RowIndexArg;

impl Argument for RowIndexArg {
    #[inline(always)]
    fn create_reader<'a>(_: &'a ArrayRef) -> impl Fn(usize) -> Value<'a> {
        |row| Value::Int(row as i64)
    }
}

/// The arguments in one row, for a call that may have more than three.
pub(super) struct Row<'a> {
    pub columns: &'a [Column<'a>],
    pub index: usize,
}

impl<'a> Row<'a> {
    /// Returns the value of the argument at `argument_index`.
    #[inline(always)]
    pub fn get(&self, argument_index: usize) -> Value<'a> {
        self.columns[argument_index].get(self.index)
    }

    pub fn iter(&self) -> impl Iterator<Item = Value<'a>> {
        self.columns.iter().map(|column| column.get(self.index))
    }
}

impl Argument for AnyArg {
    fn create_reader<'a>(array: &'a ArrayRef) -> impl Fn(usize) -> Value<'a> {
        let column = Column::new(array);
        identity(
            #[inline(always)]
            move |row| column.get(row),
        )
    }
}

impl Argument for IntArg {
    #[inline(always)]
    fn create_reader<'a>(array: &'a ArrayRef) -> impl Fn(usize) -> Value<'a> {
        let values = Column::new(array).as_integers();
        move |row| Value::Int(values[row])
    }
}

impl Argument for FloatArg {
    #[inline(always)]
    fn create_reader<'a>(array: &'a ArrayRef) -> impl Fn(usize) -> Value<'a> {
        let values: &[f64] = array.as_primitive::<Float64Type>().values();
        move |row| Value::Float(values[row])
    }
}

impl Argument for TextArg {
    #[inline(always)]
    fn create_reader<'a>(array: &'a ArrayRef) -> impl Fn(usize) -> Value<'a> {
        let values = array.as_string_view();
        identity(
            #[inline(always)]
            move |row| Value::Text(values.value(row)),
        )
    }
}

/// The types of all arguments of a call: one [`Argument`], or a tuple of two or three.
pub(super) trait ArgumentList {
    /// Returns a function from a row index to the values of `arrays`, padded with nulls.
    fn create_row_reader<'a>(arrays: &'a [ArrayRef]) -> impl Fn(usize) -> [Value<'a>; 3];
}

impl<A: Argument> ArgumentList for A {
    #[inline(always)]
    fn create_row_reader<'a>(arrays: &'a [ArrayRef]) -> impl Fn(usize) -> [Value<'a>; 3] {
        let read_first = A::create_reader(&arrays[0]);
        identity(
            #[inline(always)]
            move |row| [read_first(row), Value::Null, Value::Null],
        )
    }
}

impl<A: Argument, B: Argument> ArgumentList for (A, B) {
    #[inline(always)]
    fn create_row_reader<'a>(arrays: &'a [ArrayRef]) -> impl Fn(usize) -> [Value<'a>; 3] {
        let read_first = A::create_reader(&arrays[0]);
        let read_second = B::create_reader(&arrays[1]);
        identity(
            #[inline(always)]
            move |row| [read_first(row), read_second(row), Value::Null],
        )
    }
}

impl<A: Argument, B: Argument, C: Argument> ArgumentList for (A, B, C) {
    #[inline(always)]
    fn create_row_reader<'a>(arrays: &'a [ArrayRef]) -> impl Fn(usize) -> [Value<'a>; 3] {
        let read_first = A::create_reader(&arrays[0]);
        let read_second = B::create_reader(&arrays[1]);
        let read_third = C::create_reader(&arrays[2]);
        identity(
            #[inline(always)]
            move |row| [read_first(row), read_second(row), read_third(row)],
        )
    }
}
