//! Keyed aggregation: the aggregate functions, the query that all aggregating cells share, and the
//! `aggregate` cell.
//!
//! A record reaches a result in these steps:
//!
//! 1. [`Query::build`] compiles a cell's [`AggregationSettings`]. Each call in `select` is bound by
//!    its entry in [`AGGREGATE_FUNCTIONS`], which adds accumulators to the query.
//! 2. On any worker, [`Query::prepare_records`] applies `where` and computes the arguments, and
//!    [`Query::to_keyed_rows`] encodes the keys.
//! 3. In input order, the rows are accumulated into [`Groups`]: a [`weir_state::KeyedState`] whose
//!    columns are [`Accumulators`].
//! 4. On a release or a query, [`stream_results`] evaluates the groups page by page, and the
//!    query's [`Selection`] applies `select`, `having`, `order_by` and `limit`.
//!
//! [`AggregateCell`] implements release and reset for any [`AggregateState`]. [`Aggregate`] is such
//! a cell whose logic is written in Rust.
//!
//! With `id`, a cell also keeps its records in a [`Retention`], which corrects the groups.
//!
//! To add an aggregate function, see `src/functions/mod.rs`.

mod accumulator;
mod accumulators;
mod aggregate_cell;
mod aggregate_state;
mod binder;
mod block_file;
mod call_order;
mod failures;
mod filtered_pages;
mod format_1;
mod functions;
mod key_filter;
mod query;
mod release;
mod result_rows;
mod result_stream;
mod retention;
mod running_calls;
mod scope;
mod selection;
mod settings;
mod sort;
mod sql_aggregate;
mod state_tag;
#[cfg(test)]
mod test_support;
mod top;
mod typed;
mod value_column;

pub use accumulators::{
    Accumulators, Groups, RowFrame, RunningAccumulators, SavedAccumulators, SavedGroups,
};
pub use aggregate_cell::{
    AggregateCell, ReleaseOptions, restore_release_number, save_release_number,
};
pub use aggregate_state::AggregateState;
pub use failures::{FailedGroup, Failures, reject_groups};
pub use functions::{AGGREGATE_FUNCTIONS, AggregateFunction, Reading};
pub use key_filter::{KeyFilter, KeyLayout};
pub use query::{Query, QueryShape};
pub use release::{Release, ResultView};
pub use result_rows::ResultRows;
pub use result_stream::{GroupPage, GroupPages, MAX_GROUPS_PER_BATCH, stream_results};
pub use retention::{
    Changes, EncodedBatch, GroupStore, ReadScope, RecordEncoder, RecordTime, Retention,
    append_deletions,
};
pub use running_calls::{RunningArguments, RunningCallCompiler};
pub use selection::{Evaluation, Selection};
pub use settings::{AggregationSettings, Emit, Meta};
pub use sort::{RowSorter, SortedRows};
pub use state_tag::StateTag;
pub use top::TopSettings;
pub use typed::{Aggregate, AggregateConfig, AggregationResult, Merge, Plain};
use weir_core::{Contract, Kind, Registry};

/// Adds the `aggregate` cell type to `registry`.
pub fn register(registry: &mut Registry) {
    let kind = Kind::of::<sql_aggregate::AggregateSettings>(Contract::AGGREGATE);
    registry.add("aggregate", kind);
}
