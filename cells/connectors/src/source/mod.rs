//! The `file_source` and `http_source` cells.

mod file;
mod file_schema;
mod follow;
mod format_id;
mod http;
mod input;
mod opener;
mod options;
mod paths;
mod settings;
mod splitter;

pub use file_schema::{MergePolicy, merge_schemas, read_column_names, read_declared_fields};
pub use http::HttpSourceSettings;
pub use input::open_input;
pub use opener::FormatSelector;
pub use paths::list_files;
pub use settings::FileSourceSettings;
pub use splitter::{RequestSplitter, count_lines};
