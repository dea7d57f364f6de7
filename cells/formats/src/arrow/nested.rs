//! Accesses the members of structs, lists and maps.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, UInt64Array, make_array};
use arrow_buffer::NullBuffer;
use arrow_schema::{ArrowError, DataType};

use super::binary::get_bytes;
use crate::schema::find_column_index;

/// One row of a list or map column.
pub struct Collection<'a> {
    /// The keys of all rows, if the column is a map.
    pub keys: Option<&'a ArrayRef>,
    /// The values of all rows.
    pub values: &'a ArrayRef,
    /// The indexes in `keys` and `values` that belong to this row.
    pub range: Range<usize>,
}

/// Returns `None` if `array` is neither a list nor a map.
pub fn get_collection(array: &dyn Array, row: usize) -> Option<Collection<'_>> {
    let get_range = |offsets: &[i32]| offsets[row] as usize..offsets[row + 1] as usize;
    let (values, range) = match *array.data_type() {
        DataType::Map(..) => (array.as_map().values(), get_range(array.as_map().offsets())),
        DataType::List(_) => {
            let list = array.as_list::<i32>();
            (list.values(), get_range(list.offsets()))
        }
        DataType::LargeList(_) => {
            let list = array.as_list::<i64>();
            let range = list.offsets()[row] as usize..list.offsets()[row + 1] as usize;
            (list.values(), range)
        }
        DataType::FixedSizeList(_, length) => {
            let range = row * length as usize..(row + 1) * length as usize;
            (array.as_fixed_size_list().values(), range)
        }
        _ => return None,
    };
    Some(Collection {
        keys: array.as_map_opt().map(|map| map.keys()),
        values,
        range,
    })
}

/// Returns the column of the struct member, map entry or list item that `step` selects. Returns
/// `None` if the type of `array`, which is not empty, has no such member.
pub fn select_member(array: &ArrayRef, step: &str) -> Result<Option<ArrayRef>, ArrowError> {
    if let Some(structs) = array.as_struct_opt() {
        let names = structs.fields().iter().map(|member| member.name().as_str());
        let Some(index) = find_column_index(names, step) else {
            return Ok(None);
        };
        let member = structs.column(index);
        // An array of type `Null` must not have a null buffer.
        let nulls = NullBuffer::union(array.nulls(), member.nulls())
            .filter(|_| *member.data_type() != DataType::Null);
        let data = member.to_data().into_builder().nulls(nulls).build()?;
        return Ok(Some(make_array(data)));
    }
    let Some(Collection { values, .. }) = get_collection(array, 0) else {
        return Ok(None);
    };
    let find_value_index = |row| {
        let mut collection = get_collection(array, row).filter(|_| array.is_valid(row))?;
        let range = &mut collection.range;
        let index = match collection.keys {
            Some(keys) => range.find(|&index| get_bytes(keys, index) == Some(step.as_bytes()))?,
            None => range.nth(step.parse().ok()?)?,
        };
        Some(index as u64)
    };
    let indexes: UInt64Array = (0..array.len()).map(find_value_index).collect();
    arrow_select::take::take(values, &indexes, None).map(Some)
}
