//! The `file_sink` cell.

mod append;
mod destination;
mod file;
mod partitioned;
mod parts;
mod settings;
mod stage;

pub use destination::{Destination, before_terminal_output};
pub use settings::FileSinkSettings;
