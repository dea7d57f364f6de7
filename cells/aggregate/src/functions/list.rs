//! `list`, `array_agg` and `string_agg`: all values, in the order of arrival or of `order by`.

use std::marker::PhantomData;

use serde::{Deserialize, Serialize};
use weir_core::expr::Expr;
use weir_core::{ConfigError, Scalar, Type, Value};

use super::AggregateFunction;
use super::distinct::Distinct;
use super::sequence::SequenceFormat;
use crate::accumulator::column::create_column;
use crate::accumulator::stored_value::{StoredValue, get_text_heap_size, with_stored_type};
use crate::accumulator::{Accumulator, ResultError, Storable, UpdateBatch, estimate_total_size};
use crate::binder::{Argument, CallBinder, NullTreatment};
use crate::call_order::{NullOrder, build_rank};

pub(super) const LIST: AggregateFunction = AggregateFunction::new(
    "list(x)",
    "All values as a JSON array, in the order of arrival. With `order by` or `distinct`, it \
     includes nulls",
    |call, arguments| Sequence::create_list(&arguments[0], NullOrder::Last).bind(call),
)
.with_distinct(|call, arguments| {
    Sequence::create_list(&arguments[0], NullOrder::Last).bind_distinct(call)
});

pub(super) const ARRAY_AGG: AggregateFunction = AggregateFunction::new(
    "array_agg(x)",
    "As `list`, with PostgreSQL's order of null keys",
    |call, arguments| Sequence::create_list(&arguments[0], NullOrder::Greatest).bind(call),
)
.with_distinct(|call, arguments| {
    Sequence::create_list(&arguments[0], NullOrder::Greatest).bind_distinct(call)
})
.with_aliases(&["json_agg", "jsonb_agg"]);

pub(super) const STRING_AGG: AggregateFunction = AggregateFunction::new(
    "string_agg(x, separator?)",
    "All values as text, joined by the constant separator or a comma, in the order of arrival",
    |call, arguments| Sequence::create_joined(arguments)?.bind(call),
)
.with_distinct(|call, arguments| Sequence::create_joined(arguments)?.bind_distinct(call))
.with_aliases(&["group_concat", "listagg"]);

/// A call whose result is a sequence of values.
struct Sequence {
    /// The name of the accumulator.
    name: String,
    value: Argument,
    format: SequenceFormat,
    null_order: NullOrder,
}

impl Sequence {
    fn create_list(value: &Argument, null_order: NullOrder) -> Self {
        Self {
            name: "list".into(),
            value: value.clone(),
            format: SequenceFormat::JsonArray {
                item_type: value.ty(),
            },
            null_order,
        }
    }

    fn create_joined(arguments: &[Argument]) -> Result<Self, ConfigError> {
        let separator = match arguments
            .get(1)
            .map(|separator| separator.expr.as_constant())
        {
            None => ",",
            Some(Some(Value::Text(separator))) => separator,
            Some(Some(Value::Null)) => "",
            Some(_) => {
                return Err(ConfigError::new(
                    "the separator of `string_agg` must be a string constant",
                )
                .with_hint("as in `string_agg(name, ', ')`"));
            }
        };
        let source = &arguments[0];
        let value = match source.ty() {
            Type::String => source.clone(),
            _ => Argument::new(
                format!("({}) as string", source.text),
                source.expr.clone().cast(Type::String)?,
            ),
        };
        Ok(Self {
            name: format!("string_agg '{}'", separator.replace('\'', "''")),
            value,
            format: SequenceFormat::Joined {
                separator: separator.into(),
            },
            null_order: NullOrder::Greatest,
        })
    }

    /// Returns how the forms with `order by` or `distinct` treat a null value.
    fn get_null_treatment(&self) -> NullTreatment {
        match self.format {
            SequenceFormat::JsonArray { .. } => NullTreatment::RespectNulls,
            SequenceFormat::Joined { .. } => NullTreatment::IgnoreNulls,
        }
    }

    fn bind(self, call: &mut CallBinder<'_>) -> Result<Expr, ConfigError> {
        let result_type = self.format.get_result_type();
        let null_treatment = self.get_null_treatment();
        let Self {
            name,
            value,
            format,
            ..
        } = self;
        if call.order.is_empty() {
            return Ok(with_stored_type!(value.ty(), T => {
                let accumulator = List::<(), T> { format, types: PhantomData };
                call.add_accumulator(&name, &[value], result_type, accumulator)
            }));
        }
        let arguments = [value, build_rank(&call.order, self.null_order)?];
        let column = create_column(List::<Scalar, Scalar> {
            format,
            types: PhantomData,
        });
        Ok(call.add_column(&name, &arguments, null_treatment, result_type, column))
    }

    /// Binds the call with `distinct`, whose values are sorted.
    fn bind_distinct(self, call: &mut CallBinder<'_>) -> Result<Expr, ConfigError> {
        let (descending, nulls_first) = match &call.order[..] {
            [] => (false, false),
            [key] if key.value.text == self.value.text => {
                (key.descending, key.has_nulls_first(self.null_order))
            }
            _ => {
                return Err(ConfigError::new(
                    "with `distinct`, `order by` must be the aggregated value itself",
                )
                .with_hint("as in `string_agg(distinct n::text, ',' order by n::text desc)`"));
            }
        };
        let name = format!(
            "{} distinct{}{}",
            self.name,
            if descending { " desc" } else { "" },
            if nulls_first { " nulls first" } else { "" }
        );
        let result_type = self.format.get_result_type();
        let null_treatment = self.get_null_treatment();
        let column = create_column(Distinct::Sequence {
            format: self.format,
            descending,
            nulls_first,
        });
        Ok(call.add_column(&name, &[self.value], null_treatment, result_type, column))
    }
}

/// The sort key of an item. Without `order by` it is `()`, which takes no bytes in a checkpoint.
trait Rank: Storable {
    fn from_value(value: Value<'_>) -> Self;

    fn to_value(&self) -> Value<'_>;
}

impl Rank for () {
    #[inline(always)]
    fn from_value(_: Value<'_>) -> Self {}

    #[inline(always)]
    fn to_value(&self) -> Value<'_> {
        Value::Null
    }
}

impl Rank for Scalar {
    fn from_value(value: Value<'_>) -> Self {
        value.into()
    }

    fn to_value(&self) -> Value<'_> {
        self.as_value()
    }
}

/// Collects values of type `T`, and sorts them by a rank of type `R` and then by arrival.
#[derive(Clone)]
struct List<R, T> {
    format: SequenceFormat,
    types: PhantomData<(R, T)>,
}

#[derive(Clone, Serialize, Deserialize)]
struct ListItem<R, T> {
    rank: R,
    arrival_number: u64,
    value: T,
}

impl<R: Rank, T: StoredValue> Accumulator for List<R, T> {
    type State = Vec<ListItem<R, T>>;
    const GROWS_WITH_ROWS: bool = true;

    fn count_values(items: &Self::State) -> usize {
        items.len()
    }

    fn estimate_heap_size(items: &Self::State) -> usize {
        let get_size = |item: &ListItem<R, T>| {
            item.value.get_heap_size() + get_text_heap_size(item.rank.to_value().as_text())
        };
        items.capacity() * size_of::<ListItem<R, T>>()
            + estimate_total_size(items.iter().rev().map(get_size))
    }

    fn create_state(&self) -> Self::State {
        Vec::new()
    }

    fn update(&self, states: &mut [Self::State], batch: &UpdateBatch<'_>) {
        let read_value = T::create_reader(batch.arguments[0]);
        let read_rank = Scalar::create_reader(batch.arguments[1]);
        batch.for_each_row(states, |items, row| {
            items.push(ListItem {
                rank: R::from_value(read_rank(row)),
                arrival_number: batch.get_arrival_number(row),
                value: T::from_value(read_value(row)),
            });
        });
    }

    fn merge(&self, target: &mut Self::State, source: &Self::State, arrival_offset: u64) {
        target.extend(source.iter().map(|item| ListItem {
            arrival_number: item.arrival_number + arrival_offset,
            ..item.clone()
        }));
    }

    fn evaluate<'a>(
        &self,
        items: &'a Self::State,
        buffer: &'a mut Vec<u8>,
    ) -> Result<Value<'a>, ResultError> {
        if items.is_empty() {
            return Ok(Value::Null);
        }
        let mut items: Vec<_> = items.iter().collect();
        items.sort_by(|left, right| {
            let by_rank = left.rank.to_value().compare(right.rank.to_value());
            by_rank.then(left.arrival_number.cmp(&right.arrival_number))
        });
        self.format
            .write_values(items.into_iter().map(|item| item.value.as_value()), buffer)
    }
}
