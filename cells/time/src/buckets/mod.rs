//! Keyed state whose keys are prefixed with the start of a time bucket. It stores the panes of a
//! window, and each granularity of a rollup.
//!
//! | Type | Purpose |
//! |---|---|
//! | [`TimeIndexedGroups`] | One table in memory, with an index by bucket start |
//! | [`ShardedBuckets`] | One table while the state is small, then 128, and runs on disk |
//! | [`BucketSnapshot`] | Reads a `ShardedBuckets`, by time range or by shard |
//! | [`GroupFilter`] | Selects groups by key |
//!
//! # Row order
//!
//! The order of results must not depend on how the groups are stored. Each group therefore has a
//! *rank*, which increases with the arrival of its first record. Up to `MAX_RANK_ORDERED_GROUPS`
//! groups of a bucket or window are read in rank order. More are read by shard, and in rank order
//! within each shard, so that they need not be in memory at once.

mod buffer;
mod checkpoint;
mod filter;
mod intervals;
mod pages;
mod ranked;
mod sharded;
mod snapshot;
mod spill;
mod table;

pub use buffer::GroupBatch;
pub use checkpoint::BucketSegments;
pub use filter::GroupFilter;
pub use intervals::{INTERVAL_TYPE, OrderedGroups, has_intervals};
pub use sharded::ShardedBuckets;
pub use snapshot::{BucketSnapshot, GatheredBuckets, order_rows};
pub use table::{ALL_TIME, TimeIndexedGroups, strip_bucket_starts};
