//! Response bodies that consist of rows.

mod admission;
mod encoder;
mod format;
mod response;
mod spool;

pub use admission::{QueryAdmission, QueryClass};
pub use encoder::RowEncoder;
pub use format::{RowFormat, RowOptions};
pub use response::stream_rows;
pub use spool::SpoolSpace;
