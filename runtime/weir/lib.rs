//! Weir maintains keyed aggregates over streams of records, and releases or resets them on command.
//!
//! A [`Spec`] describes a system in TOML:
//!
//! ```no_run
//! let spec = weir::Spec::read("specs/f1_podiums.toml")?.param("input", "results.csv");
//! let plan = spec.load(&weir::registry())?;
//! let report = weir::System::run(plan, &weir::Options::default())?;
//! println!("{} records", report.records_in());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! [`SystemBuilder`] starts a system without waiting for it, so that another thread can observe or
//! cancel it:
//!
//! ```no_run
//! let plan = weir::Spec::read("specs/f1_podiums.toml")?.load(&weir::registry())?;
//! let system = weir::SystemBuilder::new(plan, &weir::Options::default()).start()?;
//! let monitor = system.monitor();
//! std::thread::spawn(move || println!("{} records", monitor.report().records_in()));
//! system.finish()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Run a spec to the end of its input | [`Spec`], [`registry`] and [`System::run`] |
//! | Aggregate Rust values, with compile-time checked routes | [`Topology`] and [`Aggregate`] |
//! | Use such an aggregate in specs | [`Aggregate::into_kind`] |
//! | Query calendar rollups of Rust values | [`Periods`] |
//! | Run a daemon with durable state | [`Server`] and [`daemon`] |
//! | Add a cell, a source or a sink | [`cell`] |
//! | Add a record format | [`mod@format`] |
//! | Build a `weir` binary with those additions | `cli::main`, with the default feature `cli` |

pub mod cell;
pub mod daemon;
pub mod format;
mod topology;

pub use topology::{
    AggregationRelease, AggregationReset, Handle, Input, KeyedRelease, KeyedReset, Output,
    Receives, Record, Running, Sends, Topology,
};
pub use weir_aggregate::{Aggregate, AggregateConfig, AggregationResult, Merge, Plain};
pub use weir_api::{Access, Server, TlsIdentity, Tokens};
pub use weir_core::state::MemoryPool;
pub use weir_core::{Registry, Scalar, Type};
pub use weir_engine::{
    CellReport, Clock, ClockReading, FilteredClock, Monitor, Options, Report, RunError, System,
    SystemBuilder,
};
pub use weir_spec::{CommandError, CommandRules, Diagnostic, Mode, Plan, Spec, SpecError};
pub use weir_time::{Bookmark, PeriodError, PeriodRow, PeriodSettings, Periods};

/// The `weir` command line, for a binary with custom cell types or formats.
#[cfg(feature = "cli")]
pub mod cli {
    pub use weir_cli::main;
}

/// Returns a registry of all built-in cell types.
///
/// ```
/// let registry = weir::registry();
/// assert!(registry.get("aggregate").is_ok());
/// ```
pub fn registry() -> Registry {
    let mut registry = Registry::default();
    weir_connectors::register_sources(&mut registry);
    weir_transform::register(&mut registry);
    weir_aggregate::register(&mut registry);
    weir_time::register(&mut registry);
    weir_stream::register(&mut registry);
    weir_lua::register(&mut registry);
    weir_geo::register(&mut registry);
    weir_connectors::register_sinks(&mut registry);
    registry
}
