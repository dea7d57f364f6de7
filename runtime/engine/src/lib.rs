//! Runs a [`Plan`](weir_spec::Plan), with each cell on an actor.
//!
//! A run is one sequence of epochs. An epoch starts at one source with one chunk of its input, and
//! passes through the actors in the order of their routes. No actor starts an epoch before it has
//! received all of the previous one, so the input of a cell does not depend on thread scheduling.
//!
//! [`SystemBuilder`] launches a [`System`], and a [`Monitor`] observes it from any thread.

mod actor;
mod builder;
mod channel;
mod clock;
mod driver;
mod error;
mod executor;
mod merge;
mod monitor;
mod progress;
mod reading;
mod routing;
mod system;
mod task;
mod wiring;

pub use builder::SystemBuilder;
pub use channel::EpochCounter;
pub use clock::{Clock, ClockReading, FilteredClock, MAX_CLOCK_LAG};
pub use error::RunError;
pub use monitor::{CellReport, Monitor, OutputCollector, Report};
pub use progress::{Progress, SourceProgress};
pub use system::{CellRecords, Checkpoint, PartialState, System};
pub use wiring::Options;
