//! Daemon tests, with two harnesses: a process that can be killed, and an in-process daemon with an injected clock.
//!
//! `connectors::store` runs these tests again with a PostgreSQL store. A test that works only with
//! SQLite must have `sqlite` in its name, or be in one of the modules that it lists.

mod api;
mod background_checkpoints;
mod carried_readings;
mod clients;
mod clock_jumps;
mod cors;
#[cfg(target_os = "linux")]
mod crashes;
mod custom_source;
mod decoding;
mod descriptors;
pub mod downtime;
pub mod erasure;
mod failed_groups;
mod faults;
mod file_sinks;
mod file_sources;
mod gate_cell;
mod idempotency;
mod idle;
mod incremental_checkpoints;
mod jobs;
mod large_output;
mod large_reads;
mod literal_types;
mod live_tables;
mod log_trimming;
pub mod migrations;
mod model;
mod nexmark;
mod params;
mod partitioned_sinks;
mod read_consistency;
mod rejected_archive;
mod rejected_retry;
mod release_budget;
mod reload;
mod reload_atomicity;
mod reload_results;
#[cfg(target_os = "linux")]
mod retry_crashes;
mod rollup_keys;
mod scoped_token_leaks;
pub mod scoped_tokens;
mod sketch_states;
mod slow_ticks;
#[cfg(target_os = "linux")]
mod spill_faults;
pub mod state_files;
mod stored;
mod tables;
mod time;
mod top_records;
mod validation;
mod wait_processed;
mod window_commands;
mod window_periods;
mod windows;

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use serde_json::Value;
use weir::daemon::{Postgres, Settings};
use weir::{Access, Options, Server, Tokens};

use crate::live::{parse_instant, strip_dates};
use crate::support::{TestCase, summarize_rows};

/// The longest wait for an event that must occur. It only ends a test that has already failed.
pub const TIMEOUT: Duration = Duration::from_secs(60);
pub const POLL_INTERVAL: Duration = Duration::from_millis(5);
pub const TOKEN: &str = "admin-token";
pub const JSON_LINES_HEADER: (&str, &str) = ("Content-Type", "application/x-ndjson");

/// An `http_source` called `in`, with the fields `ts`, `k` and `v`.
pub fn http_source_spec(to: &str) -> String {
    format!(
        "[cells.in]\ntype = 'http_source'\nfields = {{ ts = 'timestamp', k = 'string', v = 'int' }}\nroute.Record = {to}\n"
    )
}

pub const SUMS: &str = "[cells.sums]\ntype = 'aggregate'\ngroup_by = ['k']\norder_by = ['k']\nselect.total = 'sum(v)'\n";

/// Routes `in` to the aggregate `sums`, with `keys` as additional settings.
pub fn sum_by_key_case(keys: &str) -> TestCase {
    TestCase::new(http_source_spec("'sums'") + SUMS + keys)
}

/// JSON Lines of records that are written as `a 1, b 2 10:00:05`.
pub fn to_json_lines(records: &str) -> String {
    let line = |record: &str| {
        let parts: Vec<_> = record.split_whitespace().collect();
        let time = weir::cell::Value::Time(parse_instant(parts.get(2).unwrap_or(&"10:00:00")));
        format!(
            "{{\"ts\":\"{time}\",\"k\":\"{}\",\"v\":{}}}\n",
            parts[0], parts[1]
        )
    };
    records.split(',').map(line).collect()
}

/// Returns the files in `directory` and in its subdirectories, in order.
pub fn list_files(directory: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in directory.read_dir().unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            files.extend(list_files(&path));
        } else {
            files.push(path);
        }
    }
    files.sort();
    files
}

/// Returns whether the daemon of `case` has moved any state to a file.
pub fn has_state_files(case: &TestCase) -> bool {
    let directory = case.path("weir-state/files");
    directory.exists() && !list_files(&directory).is_empty()
}

/// Polls `condition` until it is true, and panics after [`TIMEOUT`].
#[track_caller]
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(
            started.elapsed() < TIMEOUT,
            "the condition did not become true within {TIMEOUT:?}"
        );
        std::thread::sleep(POLL_INTERVAL);
    }
}

#[derive(Debug, Default, PartialEq)]
pub struct ApiResponse {
    pub status: u16,
    pub body: String,
}

/// Calls a daemon. A path that does not start with `/` is under the cells of the system `spec`.
pub struct ApiClient {
    pub url: String,
}

impl ApiClient {
    pub fn send_request(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: &[u8],
    ) -> Result<ureq::http::Response<ureq::Body>, ureq::Error> {
        let path = if path.starts_with('/') {
            path.to_owned()
        } else {
            format!("/v1/systems/spec/cells/{path}")
        };
        let mut request = ureq::http::Request::builder()
            .method(method)
            .uri(self.url.clone() + &path.replace(' ', "%20").replace('>', "%3E"));
        for (name, value) in headers {
            request = request.header(*name, *value);
        }
        if headers.iter().all(|(name, _)| *name != "Authorization") {
            request = request.header("Authorization", format!("Bearer {TOKEN}"));
        }
        let agent = ureq::Agent::config_builder()
            .http_status_as_error(false)
            .proxy(None)
            .timeout_global(Some(TIMEOUT));
        agent.build().new_agent().run(request.body(body).unwrap())
    }

    pub fn try_call(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: &[u8],
    ) -> Result<ApiResponse, ureq::Error> {
        let response = self.send_request(method, path, headers, body)?;
        Ok(ApiResponse {
            status: response.status().as_u16(),
            body: response
                .into_body()
                .into_with_config()
                .limit(u64::MAX)
                .read_to_string()?,
        })
    }

    #[track_caller]
    pub fn call(&self, method: &str, path: &str) -> ApiResponse {
        self.try_call(method, path, &[], b"").unwrap()
    }

    #[track_caller]
    pub fn call_json(&self, method: &str, path: &str) -> Value {
        let ApiResponse { status, body } = self.call(method, path);
        assert_eq!(status, 200, "{body}");
        serde_json::from_str(&body).unwrap()
    }

    /// Returns a summary of the response's rows.
    #[track_caller]
    pub fn call_rows(&self, method: &str, path: &str) -> String {
        strip_dates(&summarize_rows(
            self.call_json(method, path)["rows"].as_array().unwrap(),
        ))
    }

    #[track_caller]
    pub fn get_sums(&self) -> String {
        self.call_rows("GET", "sums/state")
    }

    #[track_caller]
    pub fn try_send_records(&self, records: &str) -> ApiResponse {
        self.try_call(
            "POST",
            "in/records",
            &[JSON_LINES_HEADER],
            to_json_lines(records).as_bytes(),
        )
        .unwrap()
    }

    #[track_caller]
    pub fn send_records(&self, records: &str) {
        let ApiResponse { status, body } = self.try_send_records(records);
        assert_eq!(status, 200, "{body}");
    }

    /// Posts `records`, which may be empty, with an idempotency key.
    #[track_caller]
    pub fn post_with_key(&self, path: &str, key: &str, records: &str) -> ApiResponse {
        let body = if records.is_empty() {
            String::new()
        } else {
            to_json_lines(records)
        };
        self.try_call(
            "POST",
            path,
            &[JSON_LINES_HEADER, ("Idempotency-Key", key)],
            body.as_bytes(),
        )
        .unwrap()
    }

    #[track_caller]
    pub fn get_status(&self) -> Value {
        self.call_json("GET", "/v1/systems/spec")
    }
}

/// Asserts the status of a response, and that its body contains `expected_texts`.
#[track_caller]
pub fn assert_response(response: ApiResponse, expected_status: u16, expected_texts: &[&str]) {
    assert_eq!(response.status, expected_status, "{}", response.body);
    crate::support::assert_mentions(&response.body, expected_texts);
}

/// With `WEIR_TEST_STORE`, each case has its state in a schema of its own in that PostgreSQL database.
fn get_store_url(case: &TestCase) -> Option<String> {
    Some(format!(
        "{}?schema={}",
        std::env::var("WEIR_TEST_STORE").ok()?,
        case.directory.path().file_name()?.display()
    ))
}

/// `weir serve`. Dropping it kills it.
pub struct DaemonProcess {
    pub api: ApiClient,
    pub child: Child,
}

impl DaemonProcess {
    pub fn serve_command(case: &TestCase, flags: &[&str]) -> Command {
        let mut command = case.weir_command(&[
            "serve",
            "spec.toml",
            "--listen",
            "127.0.0.1:0",
            "--workers",
            "2",
            "--log",
            "error",
        ]);
        command
            .args(flags)
            .env("WEIR_TOKEN", TOKEN)
            .envs(get_store_url(case).map(|url| ("WEIR_STORE", url)));
        command
    }

    /// Starts the daemon. Returns `None` if it exits before it is ready.
    pub fn spawn(command: &mut Command) -> Option<Self> {
        let mut process = Self {
            api: ApiClient { url: String::new() },
            child: command.stdout(Stdio::piped()).spawn().unwrap(),
        };
        let mut line = String::new();
        BufReader::new(process.child.stdout.as_mut().unwrap())
            .read_line(&mut line)
            .unwrap();
        process.api.url = line.trim().strip_prefix("listening on ")?.to_owned();
        Some(process)
    }

    pub fn start(case: &TestCase) -> Self {
        Self::spawn(&mut Self::serve_command(case, &[])).unwrap()
    }

    /// Sends SIGTERM, and returns the exit status.
    pub fn terminate(mut self) -> Option<i32> {
        Command::new("sh")
            .args(["-c", &format!("kill {}", self.child.id())])
            .status()
            .unwrap();
        wait_until(|| self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap().code()
    }
}

impl Drop for DaemonProcess {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// An in-process daemon. Its clock starts at 12:00 on 4 May 2026.
pub struct TestDaemon {
    server: Option<Server>,
    pub api: ApiClient,
    pub case: TestCase,
    pub settings: Settings,
    pub access: Access,
    clock: Arc<AtomicI64>,
}

impl TestDaemon {
    pub fn start_with(case: TestCase, configure: impl FnOnce(&mut Settings, &mut Access)) -> Self {
        let clock = Arc::new(AtomicI64::new(parse_instant("12:00:00")));
        let shared_clock = clock.clone();
        let options = Options {
            workers: 2,
            clock: Arc::new(move || shared_clock.load(SeqCst)),
            ..Options::default()
        };
        let mut settings = Settings {
            specs: vec![case.path("spec.toml")],
            state: case.path("weir-state"),
            store: get_store_url(&case).map(|url| Postgres::parse(&url).unwrap()),
            options,
            ..Settings::default()
        };
        let tokens = Tokens {
            admin: Some(TOKEN.into()),
            ingest: Some("ingest-token".into()),
            read: Some("read-token".into()),
        };
        let mut access = Access {
            listen: "127.0.0.1:0".into(),
            tokens,
            ..Access::default()
        };
        configure(&mut settings, &mut access);
        let mut daemon = Self {
            server: None,
            api: ApiClient { url: String::new() },
            case,
            settings,
            access,
            clock,
        };
        daemon.restart();
        daemon
    }

    pub fn start(case: TestCase) -> Self {
        Self::start_with(case, |_, _| {})
    }

    pub fn set_clock(&self, now: &str) {
        self.clock.store(parse_instant(now), SeqCst);
    }

    pub fn stop(&mut self) {
        if let Some(server) = self.server.take() {
            server.stop().unwrap();
        }
    }

    pub fn try_restart(&mut self, discards: &[&str]) -> Result<(), String> {
        self.stop();
        std::fs::write(self.case.path("spec.toml"), &self.case.spec).unwrap();
        let server = Server::bind(
            self.settings.clone(),
            self.access.clone(),
            &(self.case.registry)(),
        )
        .map_err(|error| error.to_string())?;
        self.api = ApiClient {
            url: server.url().to_owned(),
        };
        let discards: Vec<_> = discards.iter().map(|name| name.to_string()).collect();
        self.server
            .insert(server)
            .start(&discards)
            .map_err(|error| error.to_string())
    }

    #[track_caller]
    pub fn restart(&mut self) {
        self.try_restart(&[]).unwrap();
    }

    /// Replaces `old` with `new` in the spec, and requests a reload.
    pub fn reload(&mut self, old: &str, new: &str, query: &str) -> ApiResponse {
        assert!(self.case.spec.contains(old), "the spec has no `{old}`");
        let edited = self.case.spec.replacen(old, new, 1);
        std::fs::write(self.case.path("spec.toml"), &edited).unwrap();
        let response = self.api.call("POST", &format!("/v1/reload?{query}"));
        if response.status == 200 && !query.contains("dry_run") {
            self.case.spec = edited;
        }
        response
    }

    /// Stops the daemon, and returns a summary of the rows of the sink `out`.
    pub fn stop_and_read_output(&mut self) -> String {
        self.stop();
        strip_dates(&summarize_rows(&self.case.read_rows("out.jsonl")))
    }
}

impl std::ops::Deref for TestDaemon {
    type Target = ApiClient;

    fn deref(&self) -> &ApiClient {
        &self.api
    }
}

impl Drop for TestDaemon {
    fn drop(&mut self) {
        drop(self.server.take().map(Server::stop));
    }
}
