//! String arguments that configure a function, such as a zone or a pattern. A constant is parsed
//! when the spec is loaded. Any other expression is parsed once for each distinct value, and the
//! kernel then runs once for each value's rows.

use std::sync::{Arc, Mutex, PoisonError};

use arrow_array::ArrayRef;
use arrow_array::cast::AsArray;
use hashbrown::HashMap;

use super::bind::{BindResult, bind_batch};
use crate::column::{Column, ColumnBuilder};
use crate::error::ConfigError;
use crate::expr::kernel::{KernelContext, NullHandling};
use crate::expr::tree::Expr;
use crate::field::Type;
use crate::time::Zone;
use crate::value::Value;

/// A longer text is parsed again in each batch.
const MAX_CACHED_TEXT_BYTES: usize = 1024;

/// A string argument, and the function that converts its values to a kernel's parameter.
pub(super) struct TextParameter<F> {
    pub text: Expr,
    /// The number of parsed values that are kept between batches.
    pub cache_capacity: usize,
    pub parse: F,
}

impl<T, F> TextParameter<F>
where
    T: Clone + Send + Sync + 'static,
    F: Fn(&str) -> Result<T, ConfigError> + Send + Sync + 'static,
{
    /// Builds a call whose `kernel` computes the rows of `arguments` that have one parameter value.
    /// A null text gives null, and a text that cannot be parsed fails its rows.
    pub fn bind(
        self,
        result_type: Type,
        mut arguments: Vec<Expr>,
        kernel: impl Fn(&mut KernelContext<'_>, &T) -> ArrayRef + Send + Sync + 'static,
    ) -> BindResult {
        // The kernel receives a clone, because threads would contend for the cache of a pattern.
        if let Some(Value::Text(text)) = self.text.as_constant() {
            let parameter = (self.parse)(text)?;
            return bind_batch(result_type, arguments, move |context| {
                kernel(context, &parameter.clone())
            });
        }
        let types: Vec<Type> = arguments.iter().map(Expr::ty).collect();
        arguments.push(self.text.clone());
        let cache = Cache::<T>::default();
        bind_batch(result_type, arguments, move |context| {
            evaluate_partitions(context, &types, &|partition, text| {
                Ok(kernel(partition, &self.parse_with_cache(text, &cache)?))
            })
        })
    }

    fn parse_with_cache(&self, text: &str, cache: &Cache<T>) -> Result<T, Arc<ConfigError>> {
        let lock_cache = || cache.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(result) = lock_cache().get(text) {
            return result.clone();
        }
        let result = (self.parse)(text).map_err(Arc::new);
        if text.len() <= MAX_CACHED_TEXT_BYTES {
            let mut entries = lock_cache();
            if entries.len() >= self.cache_capacity {
                entries.clear();
            }
            entries.insert(text.into(), result.clone());
        }
        result
    }
}

type Cache<T> = Mutex<HashMap<Box<str>, Result<T, Arc<ConfigError>>>>;

/// Computes the rows that have one text.
type PartitionKernel<'a> =
    &'a dyn Fn(&mut KernelContext<'_>, &str) -> Result<ArrayRef, Arc<ConfigError>>;

/// The rows of a batch that have one text.
struct Partition<'a> {
    text: &'a str,
    rows: Vec<usize>,
}

/// Partitions the rows of `context` by its last argument, and runs `kernel` on each partition.
/// `types` are the types of the other arguments.
fn evaluate_partitions(
    context: &mut KernelContext<'_>,
    types: &[Type],
    kernel: PartitionKernel<'_>,
) -> ArrayRef {
    let (arguments, texts) = context.arguments.split_at(types.len());
    let texts = texts[0].as_string_view();
    let validity = context.compute_validity(NullHandling::Propagate);
    let mut partitions: Vec<Partition<'_>> = Vec::new();
    let mut partition_indexes = HashMap::new();
    let mut row_partitions = vec![usize::MAX; context.row_count];
    for (row, partition_index) in row_partitions.iter_mut().enumerate() {
        if validity
            .as_ref()
            .is_none_or(|validity| validity.is_valid(row))
        {
            let text = texts.value(row);
            *partition_index = *partition_indexes.entry(text).or_insert_with(|| {
                partitions.push(Partition {
                    text,
                    rows: Vec::new(),
                });
                partitions.len() - 1
            });
            partitions[*partition_index].rows.push(row);
        }
    }

    let mut results = Vec::with_capacity(partitions.len());
    for Partition { text, rows } in &partitions {
        let take_rows = |(argument, &ty): (&ArrayRef, &Type)| {
            let column = Column::new(argument);
            ColumnBuilder::collect(ty, rows.iter().map(|&row| column.get(row)))
        };
        let columns: Vec<_> = arguments.iter().zip(types).map(take_rows).collect();
        let result = kernel(
            &mut KernelContext {
                arguments: &columns,
                result_type: context.result_type,
                row_count: rows.len(),
                active_rows: None,
                report_error: &mut |index, error| (context.report_error)(rows[index], error),
            },
            text,
        );
        results.push(result.unwrap_or_else(|error| {
            for &row in rows {
                (context.report_error)(row, &error);
            }
            ColumnBuilder::repeat(context.result_type, Value::Null, rows.len())
        }));
    }

    let columns: Vec<_> = results.iter().map(Column::new).collect();
    let mut next_indexes = vec![0; columns.len()];
    let values = row_partitions.into_iter().map(|partition_index| {
        let Some(column) = columns.get(partition_index) else {
            return Value::Null;
        };
        next_indexes[partition_index] += 1;
        column.get(next_indexes[partition_index] - 1)
    });
    ColumnBuilder::collect(context.result_type, values)
}

/// Builds a call whose `kernel` receives what `prepare` returns for the `zone` argument, or for UTC
/// if that is omitted.
pub(super) fn bind_zoned_with<T: Clone + Send + Sync + 'static>(
    result_type: Type,
    arguments: Vec<Expr>,
    zone: Option<&Expr>,
    prepare: impl Fn(Zone) -> Result<T, ConfigError> + Send + Sync + 'static,
    kernel: impl Fn(&mut KernelContext<'_>, &T) -> ArrayRef + Send + Sync + 'static,
) -> BindResult {
    // More than the number of IANA zones.
    const CACHE_CAPACITY: usize = 2048;
    // This also reports the errors of `prepare` at load, if the zone is a field.
    let utc_parameter = prepare(Zone::default())?;
    let Some(zone) = zone else {
        return bind_batch(result_type, arguments, move |context| {
            kernel(context, &utc_parameter)
        });
    };
    let parameter = TextParameter {
        text: zone.clone(),
        cache_capacity: CACHE_CAPACITY,
        parse: move |name: &str| prepare(name.parse()?),
    };
    parameter.bind(result_type, arguments, kernel)
}

/// Builds a call whose `kernel` receives the `zone` argument, or UTC if that is omitted.
pub(super) fn bind_zoned(
    result_type: Type,
    arguments: Vec<Expr>,
    zone: Option<&Expr>,
    kernel: impl Fn(&mut KernelContext<'_>, &Zone) -> ArrayRef + Send + Sync + 'static,
) -> BindResult {
    bind_zoned_with(result_type, arguments, zone, Ok, kernel)
}

/// Returns a zone that equals `zone` for the timestamps in the first argument of `context`, and is
/// a fixed offset if possible.
pub(super) fn specialize_zone(zone: &Zone, context: &KernelContext<'_>) -> Zone {
    zone.specialize_for(Column::new(&context.arguments[0]).as_integers())
}
