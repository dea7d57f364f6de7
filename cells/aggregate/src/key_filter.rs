//! Binds a [`KeyCondition`] to the key fields of a cell.

use std::any::Any;
use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_buffer::BooleanBuffer;
use weir_core::expr::Expr;
use weir_core::{
    CellError, ColumnBuilder, ConfigError, ErasedKey, Fields, KeyCondition, KeyValues, RowErrors,
    Scalar, StateQuery, Type, compile_key_condition, find_key_field, to_row_mask,
};
use weir_state::{KeySelection, KeyTable, KeyedState, Keys, StateColumns, all_ids};

/// The `group_by` fields of a cell, and their position in its result rows.
#[derive(Clone, Default)]
pub struct KeyLayout {
    /// The fields.
    pub fields: Fields,
    /// The index of the first of them in a result row. The others follow it.
    pub first_column: usize,
}

impl KeyLayout {
    /// Returns distinct values of the first n fields, such that each row that `query` selects starts
    /// with one of them. Returns `None` if it may select any key.
    pub fn find_queried_prefixes(&self, query: &StateQuery) -> Option<Keys> {
        find_prefixes(query.filter.as_ref()?, self.first_column, &self.fields)
    }
}

/// Tests keys against a [`KeyCondition`]. A key for which the condition is null, or cannot be
/// evaluated, does not match.
#[derive(Clone)]
pub struct KeyFilter {
    key_fields: Fields,
    predicate: Predicate,
    prefixes: Option<Keys>,
}

#[derive(Clone)]
enum Predicate {
    Expression(Expr),
    Membership(Membership),
    /// The key column with the index `column` has the value of `key`.
    Erased {
        column: usize,
        key: ErasedKey,
    },
    /// Only a typed aggregate can test its keys.
    Native(Arc<dyn Any + Send + Sync>),
}

/// Tests whether the key columns with the indexes `columns` have a value in `members`.
#[derive(Clone)]
pub(crate) struct Membership {
    columns: Vec<usize>,
    pub members: KeyTable,
    /// The values of all commands of the same batch.
    pub shared_values: Arc<KeyValues>,
}

impl Membership {
    /// Returns the id in `members` for each row of `key_columns`.
    pub fn find_members(&self, key_columns: &[ArrayRef], row_count: usize) -> Vec<Option<u32>> {
        let get_column = |&index: &usize| key_columns[index].clone();
        let tested: Vec<_> = self.columns.iter().map(get_column).collect();
        let keys = Keys::encode(self.members.keys().types(), &tested, row_count);
        self.members.find_all(&keys).collect()
    }
}

impl KeyFilter {
    /// Binds `condition` to `key_fields`.
    ///
    /// # Errors
    ///
    /// Fails with [`CellError::Data`] if `condition` is invalid, or names any other field.
    pub fn bind(condition: &KeyCondition, key_fields: &Fields) -> Result<Self, CellError> {
        let mut prefixes = None;
        let predicate = match condition {
            KeyCondition::Sql(sql) => {
                let expr = compile_key_condition(sql, key_fields).map_err(to_cell_error)?;
                prefixes = find_prefixes(&expr, 0, key_fields);
                Predicate::Expression(expr)
            }
            KeyCondition::Values { values, rows } => {
                let (columns, keys) = encode_values(&values.slice(rows.clone()), key_fields)?;
                let is_leading = |(index, column): &(usize, &usize)| index == *column;
                let length = columns.iter().enumerate().take_while(is_leading).count();
                prefixes = (length > 0).then(|| truncate_keys(&keys, length));
                Predicate::Membership(Membership {
                    columns,
                    members: create_table(&keys),
                    shared_values: values.clone(),
                })
            }
            KeyCondition::Native(keys) => Predicate::Native(keys.clone()),
        };
        Ok(Self {
            key_fields: key_fields.clone(),
            predicate,
            prefixes,
        })
    }

    /// Selects `keys`, whose columns are `key_fields`.
    pub(crate) fn from_keys(keys: &Keys, key_fields: &Fields) -> Result<Self, CellError> {
        let values = KeyValues {
            fields: key_fields.clone(),
            columns: keys.decode(&all_ids(keys.row_count())),
            row_count: keys.row_count(),
        };
        Self::bind(&KeyCondition::from_values(values), key_fields)
    }

    /// Selects the keys that have the value of `key`. Returns `None` if `key_fields` lacks its field.
    pub fn for_erased_key(key: &ErasedKey, key_fields: &Fields) -> Option<Self> {
        let column = key_fields.index_of(&key.field)?;
        Some(Self {
            key_fields: key_fields.clone(),
            predicate: Predicate::Erased {
                column,
                key: key.clone(),
            },
            prefixes: None,
        })
    }

    /// Distinct values of the first n key fields, such that each matching key starts with one of
    /// them. With `None`, all keys must be tested.
    pub fn prefixes(&self) -> Option<&Keys> {
        self.prefixes.as_ref()
    }

    /// Returns the keys that a read must cover.
    pub fn to_selection(&self) -> KeySelection {
        self.prefixes
            .clone()
            .map_or(KeySelection::All, KeySelection::Prefixes)
    }

    pub(crate) fn as_membership(&self) -> Option<&Membership> {
        match &self.predicate {
            Predicate::Membership(membership) => Some(membership),
            _ => None,
        }
    }

    /// Returns the keys of a condition for a typed aggregate, if they have the type `K`.
    pub fn as_native_keys<K: Any>(&self) -> Option<&[K]> {
        match &self.predicate {
            Predicate::Native(keys) => Some(keys.downcast_ref::<Vec<K>>()?),
            _ => None,
        }
    }

    /// Returns the mask of the matching rows of `columns`, which has one array for each key field.
    ///
    /// # Errors
    ///
    /// Fails with [`CellError::Internal`] if an Arrow kernel fails, or if the condition is for a
    /// typed aggregate.
    pub fn match_columns(
        &self,
        columns: &[ArrayRef],
        row_count: usize,
    ) -> Result<BooleanBuffer, CellError> {
        match &self.predicate {
            Predicate::Expression(expr) => {
                let mut errors = RowErrors::default();
                let values = expr.evaluate(columns, row_count, None, &mut errors)?;
                let mask = &to_row_mask(&values) & &errors.valid_row_mask(row_count);
                Ok(mask)
            }
            Predicate::Membership(membership) => {
                let members = membership.find_members(columns, row_count);
                Ok(members.iter().map(Option::is_some).collect())
            }
            Predicate::Erased { column, key } => {
                let ty = self.key_fields[*column].ty;
                Ok(key.match_rows(&columns[*column], ty).into())
            }
            Predicate::Native(_) => Err(CellError::Internal(
                "the cell received the keys of a typed aggregate".into(),
            )),
        }
    }

    /// Returns the mask of the matching `rows` of `keys`, whose last columns are the key fields.
    ///
    /// # Errors
    ///
    /// See [`Self::match_columns`].
    pub fn match_keys(&self, keys: &Keys, rows: &[u32]) -> Result<BooleanBuffer, CellError> {
        let first_column = keys.types().len() - self.key_fields.len();
        self.match_columns(&keys.decode_columns(first_column.., rows), rows.len())
    }

    /// Removes from `ids` each row of `keys` that does not match. The last columns of `keys` are
    /// the key fields.
    ///
    /// # Errors
    ///
    /// See [`Self::match_columns`].
    pub fn retain_ids(&self, keys: &Keys, ids: &mut Vec<u32>) -> Result<(), CellError> {
        let mask = self.match_keys(keys, ids)?;
        *ids = mask.set_indices().map(|index| ids[index]).collect();
        Ok(())
    }

    /// Returns the ascending ids of the matching keys of `state`, whose columns are the key fields.
    ///
    /// # Errors
    ///
    /// See [`Self::match_columns`].
    pub fn find_ids<C: StateColumns>(&self, state: &KeyedState<C>) -> Result<Vec<u32>, CellError> {
        let mut ids = match &self.prefixes {
            Some(keys) if keys.types() == state.key_types() => {
                state.find_all(keys).flatten().collect()
            }
            _ => all_ids(state.len()),
        };
        ids.sort_unstable();
        self.retain_ids(state.keys(), &mut ids)?;
        Ok(ids)
    }
}

fn to_cell_error(error: ConfigError) -> CellError {
    CellError::Data(format!("invalid key condition: {error}"))
}

fn create_table(keys: &Keys) -> KeyTable {
    let mut table = KeyTable::new(keys.types().clone());
    table.intern(keys, 0..keys.row_count());
    table
}

/// Returns the distinct values of the first `length` columns of `keys`.
fn truncate_keys(keys: &Keys, length: usize) -> Keys {
    let columns = keys.decode(&all_ids(keys.row_count()));
    let types = keys.types()[..length].into();
    let prefixes = Keys::encode(&types, &columns[..length], keys.row_count());
    create_table(&prefixes).keys().clone()
}

/// Converts `values` to the types of `key_fields`. Returns the ascending indexes of their fields,
/// and the values in that order. A row that cannot be converted equals no key, and is omitted.
fn encode_values(values: &KeyValues, key_fields: &Fields) -> Result<(Vec<usize>, Keys), CellError> {
    let mut errors = RowErrors::default();
    let mut converted = Vec::new();
    for (index, field) in values.fields.iter().enumerate() {
        let column = find_key_field(key_fields, &field.name).map_err(to_cell_error)?;
        let cast = Expr::column(index, field.ty).cast(key_fields[column].ty);
        let cast = cast.map_err(to_cell_error)?;
        let array = cast.evaluate(&values.columns, values.row_count, None, &mut errors)?;
        converted.push((column, array));
    }
    converted.sort_by_key(|(column, _)| *column);
    let (columns, arrays): (Vec<_>, Vec<_>) = converted.into_iter().unzip();
    let types = key_fields.types(&columns).into();
    let keys = Keys::encode(&types, &arrays, values.row_count);
    let valid_rows = errors.valid_row_mask(values.row_count);
    let valid_rows: Vec<_> = valid_rows.set_indices_u32().collect();
    Ok((columns, keys.take(&valid_rows)))
}

/// Returns the distinct key prefixes that `condition` allows. Its columns from `first_column` on
/// are `key_fields`.
pub(crate) fn find_prefixes(
    condition: &Expr,
    first_column: usize,
    key_fields: &Fields,
) -> Option<Keys> {
    let prefixes = condition.find_key_prefixes(first_column..first_column + key_fields.len())?;
    let length = prefixes.first().map_or(key_fields.len(), Vec::len);
    let types: Arc<[Type]> = key_fields[..length].iter().map(|field| field.ty).collect();
    let mut columns = Vec::with_capacity(length);
    for (index, &ty) in types.iter().enumerate() {
        let mut builder = ColumnBuilder::new(ty, prefixes.len());
        for prefix in &prefixes {
            builder.push(Scalar::as_value(&prefix[index]));
        }
        columns.push(builder.finish());
    }
    let keys = Keys::encode(&types, &columns, prefixes.len());
    Some(create_table(&keys).keys().clone())
}

#[cfg(test)]
mod tests {
    use weir_core::Value;

    use super::*;

    const CUSTOMERS: [Value<'_>; 3] = [
        Value::Null,
        Value::Text("a"),
        Value::Text("a long customer name"),
    ];
    const METERS: [Value<'_>; 3] = [Value::Null, Value::Int(1), Value::Int(2)];
    const PRICES: [Value<'_>; 3] = [Value::Null, Value::Decimal(150, 2), Value::Decimal(200, 2)];

    /// Returns the fields `c`, `m` and `p`, and every combination of their values.
    fn create_keys() -> (Fields, Keys) {
        let price_type = Type::Decimal {
            precision: 9,
            scale: 2,
        };
        let fields = Fields::from([("c", Type::String), ("m", Type::Int), ("p", price_type)]);
        let columns = [
            ColumnBuilder::collect(Type::String, (0..27).map(|row| CUSTOMERS[row / 9])),
            ColumnBuilder::collect(Type::Int, (0..27).map(|row| METERS[row / 3 % 3])),
            ColumnBuilder::collect(price_type, (0..27).map(|row| PRICES[row % 3])),
        ];
        let keys = Keys::encode(&fields.types(&[0, 1, 2]).into(), &columns, 27);
        (fields, keys)
    }

    /// Asserts that the prefixes of `condition` cover its matches. Returns their count and length.
    fn check_prefixes(condition: &str) -> Option<(usize, usize)> {
        let (fields, keys) = create_keys();
        let filter = KeyFilter::bind(&KeyCondition::Sql(condition.into()), &fields).unwrap();
        let prefixes = filter.prefixes()?;
        let length = prefixes.types().len();
        let mut ids = all_ids(keys.row_count());
        filter.retain_ids(&keys, &mut ids).unwrap();
        let matches = truncate_keys(&keys.take(&ids), length);
        let table = create_table(prefixes);
        assert!(
            table.find_all(&matches).all(|id| id.is_some()),
            "{condition}"
        );
        Some((prefixes.row_count(), length))
    }

    #[test]
    fn prefixes_are_as_long_as_the_condition_allows() {
        for (condition, expected) in [
            ("c = 'a'", Some((1, 1))),
            ("c is null and 2 = m and p = 1.5", Some((1, 3))),
            ("c = 'a' and p = 2", Some((1, 1))),
            (
                "c in ('a', 'b', 'a') and m in (1, 2, 3, 4, 5)",
                Some((10, 2)),
            ),
            ("c = 'a' and m = 1 or c = 'b'", Some((2, 1))),
            ("c = 'a' and m = 2.0", Some((1, 2))),
            ("c = 'a' and m = 1.5", Some((0, 3))),
            ("c = 'a' and c = 'b'", Some((0, 3))),
            ("c = 'a' or m = 1", None),
            ("c <> 'a'", None),
            ("upper(c) = 'A'", None),
        ] {
            assert_eq!(check_prefixes(condition), expected, "{condition}");
        }
    }

    #[test]
    fn prefixes_cover_every_match() {
        let on_customer = [
            "c = 'a long customer name'",
            "c is not distinct from null",
            "c in ('a', null, 'b', 'c', 'd')",
            "c is not null",
            "true",
        ];
        let on_meter = [
            "m = 1e0",
            "m = 4 / 2",
            "m in (1.0, 1.5, 2, 3, 99999999999999999999)",
            "m is null",
            "cast(m as string) = '1'",
            "try_cast(m as decimal(2,2)) is null",
        ];
        let on_price = [
            "p = 2",
            "p = 1.500",
            "p = 4.5 / 3",
            "cast(p as int) = 2",
            "cast(p as decimal(9,0)) = 2",
            "p in (1, 2, 1.5, 1.505, 4)",
        ];
        for c in on_customer {
            for m in on_meter {
                for p in on_price {
                    check_prefixes(&format!("{c} and {m} and {p}"));
                    check_prefixes(&format!("{c} and ({m} or {p})"));
                    check_prefixes(&format!("c = 'a' and {m} or {c} and not {p}"));
                }
            }
        }
    }
}
