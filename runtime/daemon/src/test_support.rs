//! Fixtures for the unit tests of the actors.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::oneshot;
use weir_core::{IngestRequest, Registry};
use weir_spec::{Mode, Plan, Spec};
use weir_store::Store;

use crate::context::{DaemonContext, SystemContext};
use crate::error::RequestError;
use crate::idempotency::IdempotencyKey;
use crate::ingest_log::{IngestResponse, PendingWrite, RequestBody};
use crate::settings::Settings;

pub(crate) const TIMEOUT: Duration = Duration::from_secs(20);

const SPEC: &str = "
[cells.in]
type = 'http_source'
fields = { v = 'int' }
route.Record = 'sums'

[cells.sums]
type = 'aggregate'
select.total = 'sum(v)'
";

pub(crate) type WriteResponse = oneshot::Receiver<Result<IngestResponse, RequestError>>;

/// The context of a system that sums the field `v` of the source `in`, with a temporary store.
pub(crate) struct TestSystem {
    pub context: Arc<SystemContext>,
    pub spec: Spec,
    _directory: tempfile::TempDir,
}

impl TestSystem {
    pub fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let spec_path = directory.path().join("test.toml");
        std::fs::write(&spec_path, SPEC).unwrap();
        let spec = Spec::read(&spec_path).unwrap().mode(Mode::Serve);
        let mut registry = Registry::default();
        weir_aggregate::register(&mut registry);
        weir_connectors::register_sources(&mut registry);
        let plan = spec.load(&registry).unwrap();
        let settings = Settings {
            state: directory.path().join("state"),
            ..Settings::default()
        };
        let store = Store::open(&settings.state, None, None, &[]).unwrap();
        let daemon = DaemonContext::new(settings, registry, store);
        let context = Arc::new(SystemContext::new(Arc::new(daemon), &plan).unwrap());
        Self {
            context,
            spec,
            _directory: directory,
        }
    }

    pub fn load_plan(&self) -> Plan {
        self.spec.load(&self.context.daemon.registry).unwrap()
    }

    /// Creates a request with the JSON `line`, and the idempotency key `key_name`.
    pub fn create_write(
        &self,
        line: &str,
        key_name: Option<&str>,
    ) -> (PendingWrite, WriteResponse) {
        let request = IngestRequest {
            body: line.into(),
            headers: &[("content-type", b"application/x-ndjson")],
            lines_before: 0,
            max_bytes: 1 << 20,
        };
        let (reply, response) = oneshot::channel();
        let write = PendingWrite {
            cell: "in".into(),
            body: RequestBody::from_request(&self.context.get_schema(), "in", request).unwrap(),
            key: key_name.map(|name| IdempotencyKey {
                name: name.into(),
                request_hash: [0; 16],
            }),
            is_counted: false,
            permit: Box::new(()),
            reply,
            span: tracing::Span::none(),
        };
        (write, response)
    }
}

/// Polls `condition` until it is true, and panics after [`TIMEOUT`].
pub(crate) fn wait_until(condition: impl Fn() -> bool) {
    let deadline = Instant::now() + TIMEOUT;
    while !condition() {
        assert!(
            Instant::now() < deadline,
            "the condition is still false after {TIMEOUT:?}"
        );
        std::thread::sleep(Duration::from_millis(5));
    }
}
