//! Process-wide concerns: signals, resource limits and the clock.

mod clock_file;
mod file_limit;
mod memory;
mod signals;

pub use clock_file::synchronize_clock_file;
pub use file_limit::raise_file_limit;
pub use memory::{MemoryStatus, spawn_memory_monitor};
pub use signals::on_shutdown_signal;
