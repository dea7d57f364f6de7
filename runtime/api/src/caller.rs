//! Authenticates the sender of a request, and authorizes it for a route.

use actix_web::HttpRequest;
use actix_web::http::StatusCode;
use weir_daemon::{ScopedReader, TokenHash};
use weir_store::TokenEntry;

use crate::auth::{Scope, get_bearer_token};
use crate::error::{ApiError, ApiResult, run_blocking};
use crate::state::ApiState;

/// The sender of a request.
pub enum Caller {
    /// It has a token from the settings, or with [`Scope::Public`] no valid token.
    Static(Scope),
    Scoped(Box<ScopedToken>),
}

impl Caller {
    /// Checks the `Authorization` header. Only a scoped token is looked up in the store.
    pub async fn authenticate(state: &ApiState, request: &HttpRequest) -> ApiResult<Self> {
        let scope = state.tokens.get_scope(request);
        if scope == Scope::Public
            && let Some(hash) = get_bearer_token(request).and_then(TokenHash::from_secret)
            && let Some(entry) = find_token(state, &hash).await?
        {
            return Ok(Self::Scoped(Box::new(ScopedToken { hash, entry })));
        }
        Ok(Self::Static(scope))
    }

    /// Fails with 401 or 403 unless the caller may send `request` to a route that needs `required`.
    pub fn check_allows(&self, required: Scope, request: &HttpRequest) -> ApiResult<()> {
        let TokenEntry { system, cell, .. } = match self {
            Self::Static(scope) => return scope.check_allows(required),
            Self::Scoped(token) => &token.entry,
        };
        let path = request.match_info();
        if required == Scope::ReadGroups
            && path.get("system") == Some(system.as_str())
            && path.get("cell") == Some(cell.as_str())
        {
            return Ok(());
        }
        Err(ApiError::new(
            StatusCode::FORBIDDEN,
            format!("this token can only read some groups of `{system}/{cell}`"),
        ))
    }
}

/// A scoped token that was valid when its request arrived.
pub struct ScopedToken {
    hash: TokenHash,
    entry: TokenEntry,
}

impl ScopedToken {
    /// Fails with 403 if a reload has removed the token's cell, or changed its key fields.
    pub fn open_reader(&self, state: &ApiState) -> ApiResult<ScopedReader> {
        let system = state.daemon.system(&self.entry.system).ok();
        let reader = system.and_then(|system| ScopedReader::open(system, self.entry.clone()));
        reader.ok_or_else(|| {
            ApiError::new(
                StatusCode::FORBIDDEN,
                "the cell of this token was removed, or its `group_by` has changed; create a new token",
            )
        })
    }

    /// Like [`Self::open_reader`], but also fails if the token has since expired or been revoked.
    pub async fn revalidate(&self, state: &ApiState) -> ApiResult<ScopedReader> {
        match find_token(state, &self.hash).await? {
            Some(_) => self.open_reader(state),
            None => Err(ApiError::new(
                StatusCode::UNAUTHORIZED,
                "the token has expired or was revoked",
            )),
        }
    }
}

async fn find_token(state: &ApiState, hash: &TokenHash) -> ApiResult<Option<TokenEntry>> {
    let permit = state.token_lookup_permits.clone().acquire_owned().await;
    let registry = state.daemon.tokens();
    let hash = hash.clone();
    let result = run_blocking(move || {
        let _permit = permit;
        registry.find_token(&hash)
    });
    result.await?.map_err(|error| {
        tracing::warn!("cannot check a token: {error}");
        ApiError::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "the token cannot be checked; retry later",
        )
    })
}
