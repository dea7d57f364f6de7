//! The records that the daemon stores, in bincode.
//!
//! Bincode stores no field names, so the order and the types of the fields define a record's
//! encoding. The records that this module exports are those of store format 2. A change to one
//! needs a new format, a copy of the old declaration, and a conversion as in [`format_1`].

mod checkpoint_metadata;
mod format_1;
pub(crate) mod format_1_state;
mod log_end;
mod log_entry;
mod params;
mod saved_settings;

pub(crate) use checkpoint_metadata::{CheckpointMetadata, SavedCell, StreamProgress};
pub(crate) use format_1::{PAYLOAD_MIGRATIONS, redact_format_1_rows, vacuum_if_pending};
pub(crate) use log_end::LogEnd;
pub(crate) use log_entry::{
    InputBatch, LogEntry, PartitionUpdate, RecordOrigin, SourceUpdate, StoredInput,
    StoredPartialState, parse_origin_unit,
};
pub(crate) use saved_settings::{
    ResultsByCell, SavedSettings, collect_results, get_processing_fingerprint,
};
