//! Instants, durations, time zones and the calendar.
//!
//! An *instant* is an `i64` of microseconds since 1970-01-01 UTC. A *wall time* is what the clocks
//! of a zone show, as an `i64` of microseconds since 1970-01-01 on those clocks. A *transition* is
//! a change of a zone's UTC offset.

mod anchored;
mod duration;
mod epoch_unit;
mod flexible;
mod format;
mod gregorian;
mod grid;
mod iso;
mod writer;
mod zone;

pub use anchored::AnchoredGrid;
pub use duration::{DAY, Duration, HOUR, MINUTE, SECOND};
pub use epoch_unit::EpochUnit;
pub use format::{RepeatedHour, TimeFormat};
pub use gregorian::checked_instant;
pub(crate) use gregorian::{Date, add_months, to_civil_time};
pub use grid::{CalendarUnit, TimeGrid};
pub use iso::{DateCache, ParsedTime, parse_iso};
pub use writer::write_timestamp;
pub use zone::{ResolvedTime, Zone};
