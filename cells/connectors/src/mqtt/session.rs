//! The stored session of an `mqtt_source`.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use weir_core::{CellError, state};

/// The prefix of a format 2 session. Format 1 starts with a bincode integer, whose first byte is
/// never 255.
const FORMAT_2_PREFIX: [u8; 2] = [255, 2];

/// Returns whether some topic matches both filters. A broker may then send each of its messages
/// twice.
pub fn do_filters_overlap(first: &str, second: &str) -> bool {
    let mut first_levels = first.split('/');
    let mut second_levels = second.split('/');
    loop {
        match (first_levels.next(), second_levels.next()) {
            (None, None) | (Some("#"), _) | (_, Some("#")) => return true,
            (Some(a), Some(b)) if a == b || a == "+" || b == "+" => {}
            _ => return false,
        }
    }
}

/// The content of the source's only offset.
// The fields are stored in this order.
#[derive(Default, Serialize, Deserialize)]
pub struct Session {
    pub client_id: String,
    pub topics: Vec<String>,
    /// The number of messages received.
    pub received_count: u64,
    /// The broker's address. Format 1 has none.
    broker: Option<String>,
    /// The filters of the last subscription that the broker granted.
    pub granted_filters: Vec<String>,
    /// The filters of subscriptions that have ended. The broker sends their retained messages again
    /// to a new one.
    past_filters: BTreeSet<String>,
}

impl Session {
    pub fn new(client_id: &str, broker: &str, topics: &[String]) -> Self {
        Self {
            client_id: client_id.into(),
            topics: topics.to_vec(),
            broker: Some(broker.into()),
            ..Self::default()
        }
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, CellError> {
        if let Some(bytes) = bytes.strip_prefix(&FORMAT_2_PREFIX) {
            return state::decode(bytes);
        }
        let (client_id, topics, received_count): (_, Vec<_>, _) = state::decode(bytes)?;
        Ok(Self {
            client_id,
            granted_filters: topics.clone(),
            topics,
            received_count,
            ..Self::default()
        })
    }

    pub fn encode(&self) -> Result<Vec<u8>, CellError> {
        Ok([&FORMAT_2_PREFIX[..], &state::encode(self)?].concat())
    }

    /// Inherits the history of the `previous` connection. `is_session_present` is the broker's
    /// flag.
    pub fn continue_from(&mut self, previous: &Self, is_session_present: bool) {
        self.received_count = previous.received_count;
        let is_other_broker =
            !is_session_present && previous.broker.is_some() && previous.broker != self.broker;
        if is_other_broker {
            return;
        }
        self.past_filters = previous.past_filters.clone();
        for filter in &previous.granted_filters {
            if !is_session_present || !self.topics.contains(filter) {
                self.past_filters.insert(filter.clone());
            }
        }
    }

    /// Returns whether an earlier subscription has covered `topic`, so that its retained message is
    /// a duplicate.
    pub fn has_received_retained(&self, topic: &[u8]) -> bool {
        let topic = String::from_utf8_lossy(topic);
        // A leading wildcard does not match a topic that starts with `$`.
        let is_excluded = |filter: &str| topic.starts_with('$') && filter.starts_with(['#', '+']);
        self.past_filters
            .iter()
            .any(|filter| do_filters_overlap(filter, &topic) && !is_excluded(filter))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn filters_of_a_format_1_session_count_as_subscribed() {
        let format_1 = Session::decode(b"\x02id\x01\x03a/+\x07").unwrap();
        let mut session = Session::new("id", "mqtt://host", &["#".to_owned()]);
        session.continue_from(&format_1, true);
        let session = Session::decode(&session.encode().unwrap()).unwrap();
        assert_eq!(session.received_count, 7);
        assert!(session.has_received_retained(b"a/1") && !session.has_received_retained(b"a/1/2"));
    }
}
