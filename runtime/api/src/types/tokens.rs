//! The requests and responses that manage scoped tokens.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_core::Value;
use weir_store::TokenEntry;

/// The permission of a new token.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TokenRequest {
    /// The cell that the token can read, as `SYSTEM/CELL`.
    pub read: String,
    /// A condition over the cell's `group_by` fields. The token reads only the groups that match.
    #[serde(rename = "where")]
    pub condition: String,
    /// The token's lifetime, such as `15m`. The default is one hour.
    pub ttl: Option<String>,
}

/// A scoped token, without its secret.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct TokenInfo {
    /// The id by which the token is revoked.
    pub id: String,
    /// The cell that the token can read, as `SYSTEM/CELL`.
    pub read: String,
    /// The condition that selects the groups.
    #[serde(rename = "where")]
    pub condition: String,
    /// The creation time, in RFC 3339.
    pub created_at: String,
    /// The expiry time, in RFC 3339.
    pub expires_at: String,
}

impl From<TokenEntry> for TokenInfo {
    fn from(entry: TokenEntry) -> Self {
        Self {
            id: entry.id,
            read: format!("{}/{}", entry.system, entry.cell),
            condition: entry.condition,
            created_at: Value::Time(entry.created_at).to_string(),
            expires_at: Value::Time(entry.expires_at).to_string(),
        }
    }
}

/// A new token.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct TokenResponse {
    /// The bearer token. It cannot be retrieved again.
    pub token: String,
    /// Its id and permission.
    #[serde(flatten)]
    pub info: TokenInfo,
}

/// The scoped tokens that have not expired.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct TokenList {
    /// The tokens, oldest first.
    pub tokens: Vec<TokenInfo>,
}
