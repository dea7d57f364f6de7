//! An aggregate whose keys, results and update function are written in Rust.

mod insertion_order;
mod key_encoder;
mod kind;
mod row_encoder;
mod state;
mod table;

use std::hash::Hash;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use state::TypedState;
use table::ResultTable;
use weir_core::{BuiltCell, Fields, Message, NativeBatch};

use crate::aggregate_cell::{AggregateCell, ReleaseOptions};
use crate::release::Release;

/// The bounds on the data, key and result types of a typed aggregate. Every type that satisfies
/// them implements this trait.
pub trait Plain: Clone + Send + Sync + Serialize + DeserializeOwned + 'static {}

impl<T: Clone + Send + Sync + Serialize + DeserializeOwned + 'static> Plain for T {}

/// Defines how an [`Aggregate`] groups and accumulates records.
///
/// A panic in one of these methods fails the system, with an error that names the cell. In a
/// daemon, keys and results are checkpointed with bincode, so their types must not use serde's
/// `untagged`, `flatten` or `skip_serializing_if`.
///
/// # Examples
///
/// ```
/// # use weir_aggregate as weir;
/// use weir::{Aggregate, AggregateConfig};
///
/// struct CountByLength;
///
/// impl AggregateConfig for CountByLength {
///     type Data = String;
///     type Key = usize;
///     type Result = u64;
///
///     fn group_by(&self, word: &String) -> usize {
///         word.len()
///     }
///
///     fn initial_value(&self) -> u64 {
///         0
///     }
///
///     fn aggregate_op(&self, count: &mut u64, _word: &String) {
///         *count += 1;
///     }
/// }
///
/// let aggregate = Aggregate::new(CountByLength);
/// ```
pub trait AggregateConfig: Send + Sync + 'static {
    /// An input record.
    type Data: Plain;
    /// The key of a group.
    type Key: Plain + Eq + Hash;
    /// The accumulated value of a group.
    type Result: Plain;

    /// Returns the key of the record `data`.
    fn group_by(&self, data: &Self::Data) -> Self::Key;

    /// Returns the result of a group before its first record.
    fn initial_value(&self) -> Self::Result;

    /// Accumulates the record `data` into the `result` of its group. Records are passed in their
    /// order of arrival.
    fn aggregate_op(&self, result: &mut Self::Result, data: &Self::Data);

    /// Whether the end of all input triggers a release with reset.
    fn release_on_end_data(&self) -> bool {
        false
    }
}

/// Lets an aggregate run on all workers, through [`Aggregate::parallel`]. `merge` must be
/// associative, and [`AggregateConfig::initial_value`] must be its identity.
///
/// # Examples
///
/// ```
/// # use weir_aggregate as weir;
/// use weir::{Aggregate, AggregateConfig, Merge};
///
/// # struct CountByLength;
/// # impl AggregateConfig for CountByLength {
/// #     type Data = String;
/// #     type Key = usize;
/// #     type Result = u64;
/// #     fn group_by(&self, word: &String) -> usize { word.len() }
/// #     fn initial_value(&self) -> u64 { 0 }
/// #     fn aggregate_op(&self, count: &mut u64, _: &String) { *count += 1 }
/// # }
/// impl Merge for CountByLength {
///     fn merge(&self, count: &mut u64, later: u64) {
///         *count += later;
///     }
/// }
///
/// let aggregate = Aggregate::parallel(CountByLength);
/// ```
pub trait Merge: AggregateConfig {
    /// Merges `later` into `result`. The records of `later` arrived after the records of `result`.
    fn merge(&self, result: &mut Self::Result, later: Self::Result);
}

/// One release of an [`Aggregate`].
#[derive(Clone, Debug, PartialEq)]
pub struct AggregationResult<K, R> {
    /// The name of the cell.
    pub cell: String,
    /// The release number, from 1.
    pub release: u64,
    /// Whether the release was without reset, so that a later release counts its records again.
    pub cumulative: bool,
    /// Each key with its result, in the order of the keys' first records.
    pub rows: Vec<(K, R)>,
}

type MergeFunction<C> = fn(&C, &mut <C as AggregateConfig>::Result, <C as AggregateConfig>::Result);

/// A cell that receives `C::Data`, `AggregationRelease` and `AggregationReset`, and sends
/// [`AggregationResult<C::Key, C::Result>`].
///
/// Add it to a `Topology`, or register it as a cell type for specs with [`Self::into_kind`].
/// [`AggregateConfig`] and [`Merge`] have examples.
pub struct Aggregate<C: AggregateConfig> {
    config: Arc<C>,
    merge: Option<MergeFunction<C>>,
    group_by: Vec<String>,
}

impl<C: AggregateConfig> Clone for Aggregate<C> {
    fn clone(&self) -> Self {
        Self {
            config: self.config.clone(),
            merge: self.merge,
            group_by: self.group_by.clone(),
        }
    }
}

impl<C: AggregateConfig> Aggregate<C> {
    /// Creates an aggregate that accumulates its records sequentially.
    pub fn new(config: C) -> Self {
        Self {
            config: Arc::new(config),
            merge: None,
            group_by: Vec::new(),
        }
    }

    /// Creates an aggregate that accumulates on all workers, and merges their results in the order
    /// of the records.
    pub fn parallel(config: C) -> Self
    where
        C: Merge,
    {
        Self {
            config: Arc::new(config),
            merge: Some(C::merge),
            group_by: Vec::new(),
        }
    }

    /// Lets the cell type from [`Self::into_kind`] receive commands with `where` or `by`.
    ///
    /// `fields` names the first output fields, in which each row must have its key. `C::Key` must
    /// serialize as the value of a single field, or as a tuple or a struct of all of `fields`.
    pub fn with_group_by(self, fields: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            group_by: fields.into_iter().map(Into::into).collect(),
            ..self
        }
    }

    /// Builds the cell `name`, whose input and output are Rust values. `Topology::add` calls it.
    pub fn build(self, name: &str) -> BuiltCell {
        let properties = self.create_properties(&Fields::default());
        let releases_at_end = self.config.release_on_end_data();
        let encode_results = Box::new(|table: &ResultTable<C>, release: &Release| {
            Ok(vec![create_native_message::<C>(table, release)])
        });
        let state = TypedState::<C, NativeBatch>::new(self, Fields::default(), encode_results);
        let options = ReleaseOptions {
            releases_at_end,
            archives_resets: false,
        };
        let cell = AggregateCell::new(name, state, options);
        BuiltCell::native(cell).with_properties(properties)
    }
}

/// Copies `table` into one [`AggregationResult`].
fn create_native_message<C: AggregateConfig>(table: &ResultTable<C>, release: &Release) -> Message {
    let rows: Vec<_> = table
        .iter()
        .map(|(key, result)| (key.clone(), result.clone()))
        .collect();
    Message::Native(NativeBatch {
        row_count: rows.len(),
        byte_count: size_of_val(&rows[..]),
        payload: Arc::new(AggregationResult {
            cell: release.cell.to_string(),
            release: release.number,
            cumulative: release.cumulative,
            rows,
        }),
    })
}
