//! The `period` cell, and [`Periods`], which runs the same logic without a system.

mod cell;
mod library;
mod settings;
mod stage;

pub use library::{Bookmark, PeriodError, PeriodRow, Periods};
pub use settings::PeriodSettings;
