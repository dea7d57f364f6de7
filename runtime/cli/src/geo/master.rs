//! `weir geo master`: polls a triple store for aggregation requests, and runs each on a thread.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::mpsc::{self, Sender};
use std::thread::{self, Scope};
use std::time::{Duration, Instant};

use clap::Args;
use weir_connectors::sparql::Endpoint;
use weir_core::text::escape_control_characters;
use weir_core::{CellError, ConfigError, Registry};
use weir_engine::{Options, System};
use weir_spec::Secrets;

use super::access_policy::AccessPolicy;
use super::job::{Claim, remove_rejection_hint};
use super::request::RequestProperties;
use super::request_store::{PendingRequest, RequestStore};
use crate::error::{CliError, CliResult};
use crate::process::on_shutdown_signal;

/// A request that this many masters have abandoned may be what crashed them.
const MAX_ABANDONMENTS: usize = 5;
/// The SPARQL parser is recursive.
const JOB_STACK_BYTES: usize = 256 << 20;

#[derive(Args)]
pub struct MasterArgs {
    /// The SPARQL endpoint that holds the requests and receives the results
    #[arg(value_name = "ENDPOINT")]
    store_url: String,
    /// A directory that requests may read and write. Relative paths start from the first one
    #[arg(long = "folder", value_name = "DIR")]
    directories: Vec<PathBuf>,
    /// Another endpoint that requests may read
    #[arg(long = "endpoint", value_name = "URL")]
    endpoints: Vec<String>,
    /// The maximum number of concurrent requests
    #[arg(long, value_name = "N", default_value_t = 2)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    jobs: u16,
    /// The interval between polls of the store
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = parse_duration)]
    poll: Duration,
    /// A request is run again if its master sends no heartbeat for this long
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = parse_duration)]
    lease: Duration,
}

fn parse_duration(text: &str) -> Result<Duration, ConfigError> {
    let micros = weir_core::time::Duration::parse_length(text)?;
    Ok(Duration::from_micros(micros as u64))
}

enum MasterEvent {
    JobFinished { token: String },
    ShutdownRequested,
}

/// The part of a master that the job threads share.
struct JobRunner<'a> {
    args: &'a MasterArgs,
    registry: &'a Registry,
    options: &'a Options,
    store: RequestStore,
    policy: AccessPolicy,
    event_sender: Sender<MasterEvent>,
}

impl JobRunner<'_> {
    /// Only a failure is recorded here. The sink sets `success` atomically with the results.
    fn run_request(&self, request: &PendingRequest, token: String, properties: &RequestProperties) {
        let iri = request.iri.as_str();
        tracing::info!(request = iri, "started");
        let claim = Claim {
            request_iri: iri.to_owned(),
            token: token.clone(),
        };
        let result = catch_unwind(AssertUnwindSafe(|| self.run_job(claim, properties)))
            .unwrap_or_else(|_| Err(CliError::Failed("internal error: the job panicked".into())));
        match result {
            Ok(()) => tracing::info!(request = iri, "done"),
            Err(error) => {
                let reason = error.to_string();
                match self.store.record_failure(request, &token, &reason) {
                    Ok(()) => tracing::warn!(
                        request = iri,
                        "failed: {}",
                        escape_control_characters(&reason)
                    ),
                    Err(error) => {
                        tracing::warn!(request = iri, "the request will run again: {error}")
                    }
                }
            }
        }
        let _ = self.event_sender.send(MasterEvent::JobFinished { token });
    }

    fn run_job(&self, claim: Claim, properties: &RequestProperties) -> CliResult {
        if properties.get_all("abandoned").len() >= MAX_ABANDONMENTS {
            return Err(CliError::Failed(format!(
                "the request was left unfinished {MAX_ABANDONMENTS} times; \
                 delete its `own:abandoned` to retry"
            )));
        }
        let job = properties.to_job(&self.args.store_url, &self.policy, claim)?;
        match System::run(job.build_plan(self.registry)?, self.options) {
            Ok(_) => Ok(()),
            Err(error) => Err(remove_rejection_hint(CliError::from_run_error(
                &error,
                &Secrets::default(),
            ))),
        }
    }
}

/// A claimed request, with the time at which this master last saw its heartbeats change. Only the
/// local monotonic clock is used, so clock skew between masters has no effect.
struct Lease {
    request: PendingRequest,
    renewed_at: Instant,
}

/// The state of the polling loop.
struct Poller<'scope, 'env> {
    runner: &'env JobRunner<'env>,
    scope: &'scope Scope<'scope, 'env>,
    /// This master's requests, by claim token.
    running_requests: HashMap<String, PendingRequest>,
    /// All claimed requests, by IRI.
    leases: HashMap<String, Lease>,
    heartbeat_number: u64,
    is_shutting_down: bool,
}

impl Poller<'_, '_> {
    /// An error with one request does not block the others. The first error is returned.
    fn poll_store(&mut self) -> Result<(), CellError> {
        let store = &self.runner.store;
        let mut result = Ok(());
        self.heartbeat_number += 1;
        for (token, request) in &self.running_requests {
            result = result.and(store.send_heartbeat(request, token, self.heartbeat_number));
        }
        if self.is_shutting_down {
            return result;
        }
        // No master can send heartbeats while the store is down, so all leases then restart.
        let requests = store.list_pending().inspect_err(|_| self.leases.clear())?;
        // A lease whose heartbeats have changed is dropped here, and restarts in `check_lease`.
        self.leases
            .retain(|_, lease| requests.contains(&lease.request));
        for request in requests {
            let outcome = if request.is_claimed {
                self.check_lease(request)
            } else {
                self.try_start_job(request)
            };
            result = result.and(outcome);
        }
        result
    }

    fn check_lease(&mut self, request: PendingRequest) -> Result<(), CellError> {
        let lease = self
            .leases
            .entry(request.iri.as_str().to_owned())
            .or_insert(Lease {
                request,
                renewed_at: Instant::now(),
            });
        if lease.renewed_at.elapsed() <= self.runner.args.lease {
            return Ok(());
        }
        tracing::warn!(
            request = lease.request.iri.as_str(),
            "the lease has expired; queueing the request again"
        );
        lease.renewed_at = Instant::now();
        self.runner.store.expire_claims(&lease.request)
    }

    fn try_start_job(&mut self, request: PendingRequest) -> Result<(), CellError> {
        let runner = self.runner;
        if self.running_requests.len() >= usize::from(runner.args.jobs) {
            return Ok(());
        }
        let token = uuid::Uuid::new_v4().to_string();
        let Some(properties) = runner.store.try_claim(&request, &token)? else {
            return Ok(());
        };
        self.running_requests.insert(token.clone(), request.clone());
        thread::Builder::new()
            .stack_size(JOB_STACK_BYTES)
            .spawn_scoped(self.scope, move || {
                runner.run_request(&request, token, &properties)
            })
            .map_err(CellError::io("start", "a thread"))?;
        Ok(())
    }

    fn handle_event(&mut self, event: MasterEvent) {
        match event {
            MasterEvent::JobFinished { token } => {
                self.running_requests.remove(&token);
            }
            MasterEvent::ShutdownRequested => self.is_shutting_down = true,
        }
    }
}

/// Runs requests until a signal arrives, then waits for the running ones.
pub fn run_master(args: &MasterArgs, registry: &Registry, options: &Options) -> CliResult {
    if args.lease < args.poll * 3 {
        return Err(ConfigError::new("`--lease` must be at least three times `--poll`").into());
    }
    let mut endpoints = args.endpoints.clone();
    endpoints.push(args.store_url.clone());
    let (event_sender, events) = mpsc::channel();
    let runner = JobRunner {
        args,
        registry,
        options,
        policy: AccessPolicy::new(&args.directories, endpoints)?,
        store: RequestStore {
            endpoint: Endpoint::new(&args.store_url)?,
        },
        event_sender: event_sender.clone(),
    };
    on_shutdown_signal(move || {
        let _ = event_sender.send(MasterEvent::ShutdownRequested);
    });
    tracing::info!("looking for requests at {}", runner.store.endpoint.name());
    thread::scope(|scope| {
        let mut poller = Poller {
            runner: &runner,
            scope,
            running_requests: HashMap::new(),
            leases: HashMap::new(),
            heartbeat_number: 0,
            is_shutting_down: false,
        };
        let mut was_store_up = true;
        while !(poller.is_shutting_down && poller.running_requests.is_empty()) {
            let result = poller.poll_store();
            match &result {
                Err(error) if was_store_up => tracing::warn!("{error}; trying again at each poll"),
                Ok(()) if !was_store_up => tracing::info!("the store is available again"),
                _ => {}
            }
            was_store_up = result.is_ok();
            if let Ok(event) = events.recv_timeout(args.poll) {
                poller.handle_event(event);
            }
            for event in events.try_iter() {
                poller.handle_event(event);
            }
        }
    });
    Ok(())
}
