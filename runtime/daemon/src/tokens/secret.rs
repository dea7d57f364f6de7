//! The secret of a scoped token, and the hash under which it is stored.

use ring::digest::{SHA256, digest};
use ring::rand::{SecureRandom, SystemRandom};

use crate::error::RequestError;

/// Identifies a scoped token, for the daemon and for secret scanners.
const SECRET_PREFIX: &str = "weir_";
const RANDOM_BYTE_COUNT: usize = 32;
/// The id of a token is this many leading digits of its hash.
const ID_LENGTH: usize = 16;

fn encode_hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The SHA-256 of a secret. A secret is random, so the hash needs no salt.
#[derive(Clone)]
pub struct TokenHash(String);

impl TokenHash {
    /// Hashes `secret`. Returns `None` if it does not have the form of a scoped token.
    pub fn from_secret(secret: &[u8]) -> Option<Self> {
        let digits = secret.strip_prefix(SECRET_PREFIX.as_bytes())?;
        (digits.len() == 2 * RANDOM_BYTE_COUNT).then(|| Self::compute(secret))
    }

    pub(super) fn compute(secret: &[u8]) -> Self {
        Self(encode_hex(digest(&SHA256, secret).as_ref()))
    }

    pub(super) fn as_str(&self) -> &str {
        &self.0
    }

    pub(super) fn id(&self) -> &str {
        &self.0[..ID_LENGTH]
    }
}

pub(super) fn generate_secret() -> Result<String, RequestError> {
    let mut random_bytes = [0; RANDOM_BYTE_COUNT];
    SystemRandom::new().fill(&mut random_bytes).map_err(|_| {
        RequestError::Unavailable("the operating system provides no random bytes".into())
    })?;
    Ok(format!("{SECRET_PREFIX}{}", encode_hex(&random_bytes)))
}
