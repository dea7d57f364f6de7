//! Code shared by the connectors that call a network service.

#[cfg(any(feature = "kafka", feature = "mqtt"))]
pub mod acknowledgements;
pub mod address;
pub mod at_least_once;
pub mod position;
pub mod tls;

use std::fmt::Display;
use std::time::{Duration, Instant};

use weir_core::text::escape_control_characters;
use weir_core::{Backoff, BuildContext, CellError};

/// A failed call to a service.
pub struct ServiceError {
    /// The service's name and the cause.
    pub message: String,
    /// Whether the same call may succeed later.
    pub is_transient: bool,
}

impl ServiceError {
    pub fn transient(service_name: &str, cause: impl Display) -> Self {
        let cause = cause.to_string();
        Self {
            message: format!("{service_name}: {}", escape_control_characters(&cause)),
            is_transient: true,
        }
    }

    pub fn permanent(service_name: &str, cause: impl Display) -> Self {
        Self {
            is_transient: false,
            ..Self::transient(service_name, cause)
        }
    }
}

impl From<ServiceError> for CellError {
    fn from(error: ServiceError) -> Self {
        Self::Data(error.message)
    }
}

/// Calls `operation` with back-off, until it succeeds, fails permanently, or `timeout` has passed.
pub fn retry_with_backoff<T>(
    timeout: Duration,
    mut operation: impl FnMut() -> Result<T, ServiceError>,
) -> Result<T, CellError> {
    let started = Instant::now();
    let mut backoff = Backoff::default();
    loop {
        match operation() {
            Err(error) if error.is_transient && started.elapsed() < timeout => {
                tracing::warn!("{}; retrying", error.message);
                std::thread::sleep(backoff.next_delay());
            }
            result => return Ok(result?),
        }
    }
}

/// Parses `text`, the value of `key`. An invalid duration is reported to `context`, and gives zero.
pub fn parse_duration(key: &str, text: &str, context: &mut BuildContext<'_>) -> Duration {
    let micros = context.ok_or_report(&[key], weir_core::time::Duration::parse_fixed(text));
    Duration::from_micros(micros.unwrap_or_default() as u64)
}

/// Parses the key `retry_for`. Returns `None` in a daemon, which retries indefinitely.
pub fn parse_retry_timeout(retry_for: &str, context: &mut BuildContext<'_>) -> Option<Duration> {
    let timeout = parse_duration("retry_for", retry_for, context);
    (!context.is_serving).then_some(timeout)
}

/// The default of the keys `retry_for` and `timeout`.
pub fn default_timeout() -> String {
    "30s".into()
}

/// The keys `username` and `password`.
#[cfg(any(feature = "kafka", feature = "mqtt"))]
#[derive(Clone, Default)]
pub struct Credentials {
    pub username: Option<String>,
    pub password: Option<String>,
}

#[cfg(any(feature = "kafka", feature = "mqtt"))]
impl Credentials {
    /// Returns whether either key is set.
    pub fn is_set(&self) -> bool {
        self.username.is_some() || self.password.is_some()
    }
}
