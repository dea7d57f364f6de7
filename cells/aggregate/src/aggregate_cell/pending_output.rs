//! Routes the messages of a result stream downstream or to the store.

use weir_core::{KeyValues, Message, Output, Records, ResultStream};

use super::sent_keys::SentKeys;
use crate::key_filter::KeyLayout;

/// A result stream that has not been sent completely.
pub(super) struct PendingOutput {
    pub stream: ResultStream,
    /// Whether the rows go only to the store, as discarded groups.
    pub is_archive_only: bool,
    /// Whether the rejected rows are stored with the release or reset.
    pub archives_rejected_rows: bool,
    /// Whether the failed groups are stored as discarded, because no other stream has them.
    pub archives_failed_groups: bool,
}

/// Labels each row of a cumulative release with its key, for retractions that have a condition.
fn attach_keys(records: &mut Records, layout: &KeyLayout) {
    if let Some(release) = &mut records.cumulative {
        release.keys = Some(KeyValues {
            fields: layout.fields.clone(),
            columns: records.columns[layout.first_column..][..layout.fields.len()].to_vec(),
            row_count: records.row_count,
        });
    }
}

impl PendingOutput {
    pub fn forward_message(
        &self,
        message: Message,
        key_layout: &KeyLayout,
        sent_keys: Option<&mut SentKeys>,
        output: &mut Output,
    ) {
        match message {
            Message::Records(records) if self.is_archive_only => {
                output.messages.push(Message::Discarded(records));
            }
            Message::Records(mut records) => {
                attach_keys(&mut records, key_layout);
                if let (Some(sent_keys), Some(keys)) = (sent_keys, records.upstream_keys()) {
                    sent_keys.insert_keys(keys);
                }
                output.emit_records(records);
            }
            Message::Native(batch) => {
                output.counts.sent += batch.row_count as u64;
                output.messages.push(Message::Native(batch));
            }
            Message::Rejected(rejected) => {
                if self.archives_rejected_rows {
                    output
                        .messages
                        .push(Message::RejectedResults(rejected.clone()));
                }
                if !self.is_archive_only {
                    output.counts.received += rejected.row_count as u64;
                    output.counts.rejected += rejected.row_count as u64;
                    output.messages.push(Message::Rejected(rejected));
                }
            }
            Message::Discarded(_) if self.archives_failed_groups => output.messages.push(message),
            Message::Signal(_) => output.messages.push(message),
            _ => {}
        }
    }
}
