//! Systems with durable state.
//!
//! A [`Daemon`] runs specs until it is stopped, and a [`Server`](crate::Server) adds the HTTP API.
//! A [`Job`] runs one spec to the end of its input, and resumes from a checkpoint after a crash.
//!
//! ```no_run
//! let settings = weir::daemon::Settings {
//!     specs: vec!["specs/usage_billing.toml".into()],
//!     ..Default::default()
//! };
//! let server = weir::Server::bind(settings, weir::Access::default(), &weir::registry())?;
//! server.start(&[])?;
//! server.stop()?;
//! # Ok::<(), weir::daemon::SystemError>(())
//! ```
//!
//! A [`SystemHandle`] calls one system of a daemon, without HTTP:
//!
//! ```no_run
//! use weir::daemon::{Daemon, RequestError, ResultBatch};
//!
//! async fn count_invoices(daemon: &Daemon) -> Result<usize, RequestError> {
//!     let system = daemon.system("billing")?;
//!     let mut row_count = 0;
//!     for batch in system.query_state("invoices", None, Default::default()).await? {
//!         if let ResultBatch::Rows(rows) = batch? {
//!             row_count += rows.row_count;
//!         }
//!     }
//!     Ok(row_count)
//! }
//! ```
//!
//! This job takes a checkpoint every minute, and a second start continues from the last one:
//!
//! ```no_run
//! let plan = weir::Spec::read("specs/f1_podiums.toml")?.load(&weir::registry())?;
//! let job = weir::daemon::Job::start(plan, &weir::Options::default(), "weir-state".as_ref())?;
//! let report = job.finish(std::time::Duration::from_secs(60))?;
//! println!("{} records", report.records_in());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

// Configuring and running.
pub use weir_daemon::{
    Budgets, Daemon, ErasedCounts, ErasureReport, Job, Postgres, Reloaded, Settings,
};

// Calling one system of a daemon.
pub use weir_daemon::{
    CellSchema, Event, IdempotencyKey, IngestResponse, ResultBatch, ResultRows, RowStream,
    Subscription, SubscriptionEnd, SystemHandle, SystemSchema,
};

// Scoped read tokens.
pub use weir_daemon::{CreatedToken, ScopedReader, TokenEntry, TokenHash, TokenRegistry};

// Status.
pub use weir_daemon::{CellShape, CellStatus, Condition, FieldShape, RouteShape, SystemStatus};

// Errors.
pub use weir_daemon::{Incompatibility, IncompatibleCell, RequestError, SystemError};
