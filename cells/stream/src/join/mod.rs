//! The `stream_join` cell: a symmetric hash join of two streams.
//!
//! The engine delivers both sides as [one combined input](weir_core::Sides::combine_fields).
//!
//! 1. [`stage`] computes the key and the event time of each record, on any worker.
//! 2. [`event_clock`] rejects late records, and advances the *cutoff*: the watermark minus `wait`.
//! 3. [`probe`] inserts a batch into the [`columns`] of its keys, and finds the range of [`rows`]
//!    that each record matches. In a left join, it also finds the rows whose [`timers`] are due.
//! 4. [`pairs`] enumerates those ranges, one chunk at a time, so that the output of a hot key
//!    respects backpressure.
//! 5. [`output`] gathers the columns of a chunk, and evaluates `where` and `select`.

mod cell;
mod columns;
mod event_clock;
mod output;
mod pairs;
mod plan;
mod probe;
mod rows;
mod settings;
mod stage;
mod timers;

pub use settings::StreamJoinSettings;
