//! Column types that the Parquet reader does not derive by itself: INT96 timestamps, and the
//! durations and 128-bit integers that only a writer's embedded Arrow schema declares.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, Decimal128Array, Decimal256Array, RecordBatch, make_array};
use arrow_buffer::i256;
use arrow_schema::{ArrowError, DataType, FieldRef, Fields, Schema, SchemaRef, TimeUnit};
use base64::Engine;
use parquet::arrow::ARROW_SCHEMA_META_KEY;
use parquet::arrow::arrow_reader::ArrowReaderMetadata;
use parquet::basic::Type as PhysicalType;

const INT128: DataType = DataType::Decimal128(38, 0);
const UINT128: DataType = DataType::Decimal256(39, 0);

/// The two schemas of one file.
pub struct Schemas {
    /// The types that the Parquet reader is asked to decode.
    pub decoded: SchemaRef,
    /// The types after [`convert_batch`].
    pub logical: SchemaRef,
}

/// Derives both schemas from `metadata`, which was loaded without the embedded Arrow schema.
pub fn resolve_schemas(metadata: &ArrowReaderMetadata) -> Schemas {
    let leaves = metadata.parquet_schema().columns();
    let embedded_types = read_embedded_types(metadata)
        .filter(|types| types.len() == leaves.len())
        .unwrap_or_default();
    let get_embedded_type = |leaf_index: usize| embedded_types.get(leaf_index).cloned().flatten();

    let columns = metadata
        .schema()
        .fields()
        .iter()
        .map(|column| match column.data_type() {
            DataType::Utf8 => replace_type(column, DataType::Utf8View),
            _ => column.clone(),
        });
    let decoded = map_leaves(&columns.collect(), &mut 0, &|leaf_index, data_type| {
        match (leaves.get(leaf_index)?.physical_type(), data_type) {
            // INT96 is an instant in UTC. As nanoseconds it would overflow outside the years 1677
            // to 2262.
            (PhysicalType::INT96, DataType::Timestamp(..)) => Some(DataType::Timestamp(
                TimeUnit::Microsecond,
                Some("UTC".into()),
            )),
            (_, DataType::Int64) => {
                get_embedded_type(leaf_index).filter(|ty| matches!(ty, DataType::Duration(_)))
            }
            _ => None,
        }
    });
    let logical = map_leaves(&decoded, &mut 0, &|leaf_index, data_type| {
        get_embedded_type(leaf_index)
            .filter(|ty| *data_type == DataType::FixedSizeBinary(16) && ty.is_numeric())
    });
    Schemas {
        decoded: Arc::new(Schema::new(decoded)),
        logical: Arc::new(Schema::new(logical)),
    }
}

fn replace_type(field: &FieldRef, data_type: DataType) -> FieldRef {
    Arc::new(field.as_ref().clone().with_data_type(data_type))
}

/// Gives the new type of the leaf column with this index and type, or `None` to keep it.
type LeafMapper<'a> = &'a dyn Fn(usize, &DataType) -> Option<DataType>;

fn map_leaves(fields: &Fields, leaf_index: &mut usize, mapper: LeafMapper<'_>) -> Fields {
    fields
        .iter()
        .map(|field| map_field(field, leaf_index, mapper))
        .collect()
}

fn map_field(field: &FieldRef, leaf_index: &mut usize, mapper: LeafMapper<'_>) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::Struct(members) => DataType::Struct(map_leaves(members, leaf_index, mapper)),
        DataType::List(item) => DataType::List(map_field(item, leaf_index, mapper)),
        DataType::Map(entry, is_sorted) => {
            DataType::Map(map_field(entry, leaf_index, mapper), *is_sorted)
        }
        leaf => {
            let mapped = mapper(*leaf_index, leaf);
            *leaf_index += 1;
            mapped.unwrap_or_else(|| leaf.clone())
        }
    };
    replace_type(field, data_type)
}

/// For each leaf of the embedded Arrow schema, its type if it is a duration or a 128-bit integer.
///
/// It reads the FlatBuffer itself, because Arrow's converter refuses a schema that has a 128-bit
/// integer.
fn read_embedded_types(metadata: &ArrowReaderMetadata) -> Option<Vec<Option<DataType>>> {
    let entries = metadata.metadata().file_metadata().key_value_metadata()?;
    let encoded = entries
        .iter()
        .find(|entry| entry.key == ARROW_SCHEMA_META_KEY)?
        .value
        .as_ref()?;
    let bytes = base64::prelude::BASE64_STANDARD.decode(encoded).ok()?;
    let message = match &bytes[..] {
        [0xff, 0xff, 0xff, 0xff, _, _, _, _, message @ ..] => message,
        message => message,
    };
    let mut types = Vec::new();
    for field in arrow_ipc::root_as_message(message)
        .ok()?
        .header_as_schema()?
        .fields()?
    {
        collect_leaf_types(field, &mut types);
    }
    Some(types)
}

fn collect_leaf_types(field: arrow_ipc::Field<'_>, types: &mut Vec<Option<DataType>>) {
    if let Some(children) = field.children().filter(|children| !children.is_empty()) {
        for child in children {
            collect_leaf_types(child, types);
        }
    } else if let Some(duration) = field.type_as_duration() {
        types.push(Some(DataType::Duration(match duration.unit() {
            arrow_ipc::TimeUnit::SECOND => TimeUnit::Second,
            arrow_ipc::TimeUnit::MILLISECOND => TimeUnit::Millisecond,
            arrow_ipc::TimeUnit::MICROSECOND => TimeUnit::Microsecond,
            _ => TimeUnit::Nanosecond,
        })));
    } else {
        let wide_integer = field
            .type_as_int()
            .filter(|integer| integer.bitWidth() == 128);
        types.push(wide_integer.map(|integer| if integer.is_signed() { INT128 } else { UINT128 }));
    }
}

/// Converts a decoded batch to `schema`, the projection of [`Schemas::logical`] that has its
/// columns.
pub fn convert_batch(batch: RecordBatch, schema: &SchemaRef) -> Result<RecordBatch, ArrowError> {
    let columns = || batch.columns().iter().zip(schema.fields());
    if columns().all(|(array, field)| array.data_type() == field.data_type()) {
        return Ok(batch);
    }
    let converted = columns().map(|(array, field)| convert_array(array, field.data_type()));
    RecordBatch::try_new(schema.clone(), converted.collect::<Result<_, _>>()?)
}

fn convert_array(array: &ArrayRef, target: &DataType) -> Result<ArrayRef, ArrowError> {
    let child_fields = match target {
        _ if array.data_type() == target => return Ok(array.clone()),
        DataType::Struct(members) => &members[..],
        DataType::List(child) | DataType::Map(child, _) => std::slice::from_ref(child),
        _ => return Ok(convert_wide_integers(array, target)),
    };
    let data = array.to_data();
    let mut children = Vec::new();
    for (child, field) in data.child_data().iter().zip(child_fields) {
        children.push(convert_array(&make_array(child.clone()), field.data_type())?.to_data());
    }
    data.into_builder()
        .data_type(target.clone())
        .child_data(children)
        .build()
        .map(make_array)
}

/// Converts 16-byte values, which Polars writes in little-endian order, to [`INT128`] or
/// [`UINT128`].
fn convert_wide_integers(array: &ArrayRef, target: &DataType) -> ArrayRef {
    let values = array
        .as_fixed_size_binary()
        .iter()
        .map(|bytes| Some(u128::from_le_bytes(bytes?.try_into().ok()?)));
    if *target == INT128 {
        let signed: Decimal128Array = values.map(|bits| bits.map(u128::cast_signed)).collect();
        Arc::new(signed.with_data_type(INT128))
    } else {
        let unsigned: Decimal256Array = values
            .map(|bits| bits.map(|bits| i256::from_parts(bits, 0)))
            .collect();
        Arc::new(unsigned.with_data_type(UINT128))
    }
}
