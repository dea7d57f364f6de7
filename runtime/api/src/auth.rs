//! Bearer tokens and their scopes.

use std::io::{self, Write};
use std::path::Path;

use actix_web::HttpRequest;
use actix_web::http::{StatusCode, header};
use subtle::ConstantTimeEq;
use weir_daemon::{Incompatibility, SystemError};

use crate::error::ApiError;

const BEARER_PREFIX: &[u8] = b"Bearer ";

/// The bearer tokens of a daemon. No two may be equal.
#[derive(Clone, Default)]
pub struct Tokens {
    /// Allows every request. If `None`, the first start generates a token and saves it in the state
    /// directory.
    pub admin: Option<String>,
    /// Allows only posting records.
    pub ingest: Option<String>,
    /// Allows only reading.
    pub read: Option<String>,
}

/// The permission that a route requires or a token grants.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// No token.
    Public,
    Ingest,
    /// Reading anything. A scoped token is refused.
    Read,
    /// Reading the groups of the path's cell, which a scoped token for that cell may do too. The
    /// handler must then read through `ApiRequest::scoped_reader`.
    ReadGroups,
    Admin,
}

impl Scope {
    /// Returns the name of the scope in the OpenAPI document.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Public => "public",
            Self::Ingest => "ingest",
            Self::Read | Self::ReadGroups => "read",
            Self::Admin => "admin",
        }
    }

    /// Fails with 401 or 403 unless a token with this scope may call a route that needs `required`.
    pub fn check_allows(self, required: Self) -> Result<(), ApiError> {
        match self {
            _ if self == required || required == Self::Public => Ok(()),
            Self::Admin => Ok(()),
            Self::Read if required == Self::ReadGroups => Ok(()),
            Self::Public => Err(ApiError::unauthorized()),
            Self::Ingest => Err(ApiError::new(
                StatusCode::FORBIDDEN,
                "this token can only post records",
            )),
            Self::Read | Self::ReadGroups => Err(ApiError::new(
                StatusCode::FORBIDDEN,
                "this token can only read",
            )),
        }
    }
}

impl Tokens {
    /// Returns the trimmed tokens. A missing admin token is read from `token_file`, which is
    /// created if it does not exist.
    pub(crate) fn resolve(&self, token_file: &Path) -> Result<Self, SystemError> {
        let admin = match &self.admin {
            Some(token) => token.clone(),
            None => read_or_create_token(token_file).map_err(|error| SystemError::TokenFile {
                path: token_file.to_owned(),
                source: error,
            })?,
        };
        let trim = |token: &str| token.trim().to_owned();
        let resolved = Self {
            admin: Some(trim(&admin)),
            ingest: self.ingest.as_deref().map(trim),
            read: self.read.as_deref().map(trim),
        };
        let mut seen_tokens = Vec::new();
        for (token, _) in resolved.iter_scopes() {
            if token.is_empty() || seen_tokens.contains(&token) {
                return Err(Incompatibility::InvalidAccess {
                    reason:
                        "a token is empty, or the same as another; give each scope a distinct token"
                            .into(),
                }
                .into());
            }
            seen_tokens.push(token);
        }
        Ok(resolved)
    }

    fn iter_scopes(&self) -> impl Iterator<Item = (&str, Scope)> {
        [
            (&self.admin, Scope::Admin),
            (&self.ingest, Scope::Ingest),
            (&self.read, Scope::Read),
        ]
        .into_iter()
        .filter_map(|(token, scope)| Some((token.as_deref()?, scope)))
    }

    /// Returns the scope that the `Authorization` header of `request` grants.
    pub(crate) fn get_scope(&self, request: &HttpRequest) -> Scope {
        let mut granted = Scope::Public;
        if let Some(presented) = get_bearer_token(request) {
            // Every token is compared, in constant time, so that timing reveals nothing.
            for (token, scope) in self.iter_scopes() {
                if token.as_bytes().ct_eq(presented).into() {
                    granted = scope;
                }
            }
        }
        granted
    }
}

pub fn get_bearer_token(request: &HttpRequest) -> Option<&[u8]> {
    let value = request.headers().get(header::AUTHORIZATION)?.as_bytes();
    let (scheme, token) = value.split_at_checked(BEARER_PREFIX.len())?;
    scheme
        .eq_ignore_ascii_case(BEARER_PREFIX)
        .then_some(token.trim_ascii())
}

fn read_or_create_token(path: &Path) -> io::Result<String> {
    match std::fs::read_to_string(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => create_token(path),
        result => result,
    }
}

fn create_token(path: &Path) -> io::Result<String> {
    let mut random_bytes = [0; 32];
    getrandom::fill(&mut random_bytes).map_err(|error| io::Error::other(error.to_string()))?;
    let token: String = random_bytes
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect();
    // The temporary file has mode 0600, and the rename makes the write atomic.
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    writeln!(file, "{token}")?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    tracing::info!("generated an admin token in {}", path.display());
    Ok(token)
}
