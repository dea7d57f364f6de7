//! Creates, finds, lists and revokes scoped tokens.

use std::sync::Arc;
use std::time::Duration;

use weir_store::TokenEntry;

use super::key_scope::KeyScope;
use super::secret::{TokenHash, generate_secret};
use crate::context::DaemonContext;
use crate::error::RequestError;
use crate::handle::SystemHandle;

const MAX_TTL_DAYS: u64 = 3660;
const MAX_TTL: Duration = Duration::from_secs(MAX_TTL_DAYS * 24 * 3600);

/// A new token.
pub struct CreatedToken {
    /// The bearer token. It is not stored, so it cannot be retrieved later.
    pub secret: String,
    /// Its permission.
    pub entry: TokenEntry,
}

/// The scoped tokens of a daemon, or of its group. Every method blocks on the store. Nothing is
/// cached, so a revocation applies to all members of a group at once.
#[derive(Clone)]
pub struct TokenRegistry {
    pub(crate) context: Arc<DaemonContext>,
}

impl TokenRegistry {
    /// Creates a token that can read, for `ttl`, the groups of `cell` that match `condition`.
    ///
    /// # Errors
    /// Fails if `cell` has no results, `condition` names a field that is not in its `group_by`,
    /// `ttl` is out of range, or the store cannot be written.
    pub fn create_token(
        &self,
        system: &SystemHandle,
        cell: &str,
        condition: &str,
        ttl: Duration,
    ) -> Result<CreatedToken, RequestError> {
        if ttl.is_zero() || ttl > MAX_TTL {
            return Err(RequestError::Invalid(format!(
                "`ttl` must be positive, and at most {MAX_TTL_DAYS} days"
            )));
        }
        // PostgreSQL cannot store it.
        if condition.contains('\0') {
            return Err(RequestError::Invalid("`where` has a NUL character".into()));
        }
        let schema = system.get_schema();
        let scope = KeyScope::bind(&schema, cell, condition)?;
        let secret = generate_secret()?;
        let hash = TokenHash::compute(secret.as_bytes());
        let now = self.context.settings.read_clock();
        let entry = TokenEntry {
            id: hash.id().to_owned(),
            system: schema.name.clone(),
            cell: cell.to_owned(),
            condition: condition.to_owned(),
            key_fields: scope.key_fields().to_string(),
            created_at: now,
            expires_at: now + ttl.as_micros() as i64,
        };
        self.context.store.add_token(hash.as_str(), &entry)?;
        tracing::info!(
            system = entry.system,
            cell,
            id = entry.id,
            "created a token"
        );
        Ok(CreatedToken { secret, entry })
    }

    /// Returns the token with `hash`, unless it has expired or was revoked.
    ///
    /// # Errors
    /// Fails if the store cannot be read.
    pub fn find_token(&self, hash: &TokenHash) -> Result<Option<TokenEntry>, RequestError> {
        let now = self.context.settings.read_clock();
        Ok(self.context.store.find_token(hash.as_str(), now)?)
    }

    /// Returns the tokens that have not expired, oldest first.
    ///
    /// # Errors
    /// Fails if the store cannot be read.
    pub fn list_tokens(&self) -> Result<Vec<TokenEntry>, RequestError> {
        let now = self.context.settings.read_clock();
        Ok(self.context.store.list_tokens(now)?)
    }

    /// Revokes the token that has the id or the secret `id_or_secret`, and returns its id.
    ///
    /// # Errors
    /// Fails if there is no such token, or the store cannot be written.
    pub fn revoke_token(&self, id_or_secret: &str) -> Result<String, RequestError> {
        let hash = TokenHash::from_secret(id_or_secret.as_bytes());
        let id = hash.as_ref().map_or(id_or_secret, TokenHash::id);
        let is_hexadecimal = id.bytes().all(|byte| byte.is_ascii_hexdigit());
        if !is_hexadecimal || !self.context.store.remove_token(id)? {
            return Err(RequestError::NotFound(
                "no token has that id; `weir token list` shows the ids".into(),
            ));
        }
        tracing::info!(id, "revoked a token");
        Ok(id.to_owned())
    }
}
