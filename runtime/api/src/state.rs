//! The state that all requests share.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use tokio::sync::Semaphore;
use weir_daemon::Daemon;

use crate::auth::Tokens;
use crate::cors::CorsPolicy;
use crate::rows::{QueryAdmission, SpoolSpace};

pub const DEFAULT_MAX_BODY_BYTES: usize = 64 << 20;
/// The number of body bytes that one permit of [`ApiState::body_permits`] covers.
pub const BYTES_PER_PERMIT: usize = 1024;
/// The body buffer holds this many bodies of the maximum size.
const BUFFERED_BODY_COUNT: usize = 4;
const MAX_CONCURRENT_DECOMPRESSIONS: usize = 8;
const MAX_CONCURRENT_TOKEN_LOOKUPS: usize = 4;

pub struct ApiState {
    pub daemon: Daemon,
    pub tokens: Tokens,
    /// Bounds the store connections that unauthenticated clients can occupy.
    pub token_lookup_permits: Arc<Semaphore>,
    pub cors: CorsPolicy,
    pub max_body_bytes: usize,
    /// Bounds the total size of the request bodies that have been read but not yet stored.
    pub body_permits: Arc<Semaphore>,
    /// Bounds the number of buffered bodies that may be much larger once decoded.
    pub decompression_permits: Arc<Semaphore>,
    pub query_admission: QueryAdmission,
    pub spool_space: SpoolSpace,
    /// The number of responses by status code.
    pub response_counts: Family<[(&'static str, u16); 1], Counter>,
    is_ready: AtomicBool,
}

impl ApiState {
    pub fn new(daemon: Daemon, tokens: Tokens, cors: CorsPolicy, max_body_bytes: usize) -> Self {
        let permits_per_body = max_body_bytes.max(DEFAULT_MAX_BODY_BYTES) / BYTES_PER_PERMIT;
        Self {
            query_admission: QueryAdmission::default(),
            spool_space: SpoolSpace::new(daemon.store().directory()),
            daemon,
            tokens,
            token_lookup_permits: Arc::new(Semaphore::new(MAX_CONCURRENT_TOKEN_LOOKUPS)),
            cors,
            max_body_bytes,
            body_permits: Arc::new(Semaphore::new(permits_per_body * BUFFERED_BODY_COUNT)),
            decompression_permits: Arc::new(Semaphore::new(MAX_CONCURRENT_DECOMPRESSIONS)),
            response_counts: Family::default(),
            is_ready: AtomicBool::new(false),
        }
    }

    /// Returns `false` until the systems have started, and again once shutdown has begun.
    pub fn is_ready(&self) -> bool {
        self.is_ready.load(Relaxed)
    }

    pub fn set_ready(&self, is_ready: bool) {
        self.is_ready.store(is_ready, Relaxed);
    }
}
