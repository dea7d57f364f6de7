//! Idempotency keys, with which a client can repeat a request without repeating its effect.

use std::hash::{BuildHasher, RandomState};

use weir_core::time::MINUTE;
use weir_store::IdempotencyRecord;

use crate::error::RequestError;

/// Starts a key that the daemon has generated. No client can send a control character in a key.
const GENERATED_KEY_PREFIX: char = '\u{2}';
/// The lifetime of the record of a generated key, which only its own request reads.
const GENERATED_KEY_TTL: i64 = 10 * MINUTE;

/// The idempotency key of a request.
#[derive(Clone)]
pub struct IdempotencyKey {
    /// The key, as the client sent it.
    pub name: String,
    /// A hash of the request that carried the key.
    pub request_hash: [u8; 16],
}

impl IdempotencyKey {
    /// Returns a random key, which identifies a request that has none.
    pub(crate) fn generate() -> Self {
        let [high, low] = [0, 1].map(|half| RandomState::new().hash_one(half));
        Self {
            name: format!("{GENERATED_KEY_PREFIX}{high:016x}{low:016x}"),
            request_hash: [0; 16],
        }
    }

    /// Returns the key's name with a record that the request took effect at `time`. `response`
    /// holds the data that is needed to answer a duplicate.
    pub(crate) fn create_record(
        &self,
        time: i64,
        response: Vec<u8>,
    ) -> (String, IdempotencyRecord) {
        // The store expires all records at the same age.
        let initial_age = if self.name.starts_with(GENERATED_KEY_PREFIX) {
            IdempotencyRecord::TTL - GENERATED_KEY_TTL
        } else {
            0
        };
        let record = IdempotencyRecord {
            request_hash: self.request_hash,
            created_at: time - initial_age,
            response,
        };
        (self.name.clone(), record)
    }

    /// Returns the `stored` record of this key, or fails if the record is of a different request.
    pub(crate) fn verify_record(
        &self,
        stored: Option<IdempotencyRecord>,
    ) -> Result<Option<IdempotencyRecord>, RequestError> {
        match stored {
            Some(record) if record.request_hash != self.request_hash => {
                Err(RequestError::KeyReused)
            }
            stored => Ok(stored),
        }
    }
}
