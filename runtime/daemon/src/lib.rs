//! Keeps systems running through crashes and reloads.
//!
//! Each system is a set of actix actors:
//!
//! | Actor | Owns | Thread |
//! |---|---|---|
//! | `SystemSupervisor` | the request order, restarts and reloads | the system's |
//! | `IngestLog` | group commit, sequence numbers and idempotency keys | the system's |
//! | `CheckpointCoordinator` | the checkpoint schedule and transaction | the system's |
//! | `SourceActor` | the connection and offsets of one unbounded source | its own |
//! | `SinkActor` | the delivery of one sink's outbox | its own |
//! | `GroupMember` | this daemon's partitions in a group of daemons | its own |
//!
//! The supervisor's mailbox defines one total order of records, commands and timer ticks. Records
//! are appended to the ingest log, acknowledged, and then sent to the cells. A command is answered
//! after a checkpoint includes its effect, and no output is published before its checkpoint. After
//! a failure the system therefore restarts from its checkpoint and its log, and no client has
//! observed a result that the restart undoes.

mod actor_thread;
mod checkpoint;
mod compatibility;
mod connectors;
mod context;
mod daemon;
mod disk_budget;
mod erasure;
mod error;
mod field_lineage;
mod group;
mod handle;
mod idempotency;
mod idle_monitor;
mod ingest_log;
mod job;
mod launch;
mod metrics;
mod output_batch;
mod pipeline;
mod rejected_archive;
mod release_budget;
mod request_counts;
mod results;
mod retry;
mod schema;
mod settings;
mod sink;
mod source;
mod status;
mod stored;
mod subscription;
mod supervisor;
mod tables;
#[cfg(test)]
mod test_support;
mod tokens;
mod trial;
mod watchdog;

pub use daemon::{Daemon, Reloaded, list_spec_files};
pub use erasure::{ErasedCounts, ErasureReport};
pub use error::{Incompatibility, IncompatibleCell, RequestError, SystemError};
pub use handle::SystemHandle;
pub use idempotency::IdempotencyKey;
pub use ingest_log::IngestResponse;
pub use job::Job;
pub use results::{ResultBatch, ResultRows, RowStream};
pub use retry::{RetryFilter, RetryReport, SkipCause, SkippedRows};
pub use schema::{CellSchema, SystemSchema};
pub use settings::{Budgets, Settings};
pub use status::{CellShape, CellStatus, Condition, FieldShape, RouteShape, SystemStatus};
pub use subscription::{Event, Subscription, SubscriptionEnd};
pub use tokens::{CreatedToken, ScopedReader, TokenHash, TokenRegistry};
pub use weir_store::{Server as Postgres, TokenEntry};
