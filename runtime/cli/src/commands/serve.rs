//! `weir serve`: runs a daemon until it receives a signal.

use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc;

use clap::Args;
use tracing::level_filters::LevelFilter;
use weir_api::{Access, Server, Tokens};
use weir_core::{ConfigError, Registry};
use weir_daemon::{Budgets, Postgres, SystemError};

use crate::error::CliResult;
use crate::output::print_stdout;
use crate::process::{
    MemoryStatus, on_shutdown_signal, raise_file_limit, spawn_memory_monitor,
    synchronize_clock_file,
};
use crate::settings::{EngineArgs, Settings};
use crate::spec_args::Assignment;

/// The largest valid value of `max_body`.
const MAX_BODY_LIMIT: u64 = 256 << 20;

#[derive(Args)]
pub struct ServeArgs {
    /// The TOML files of the systems, or directories that contain them
    #[arg(required = true, value_name = "SPEC|DIR")]
    specs: Vec<PathBuf>,
    /// Set a parameter in each spec that declares it
    #[arg(short, long = "param", value_name = "NAME=VALUE")]
    params: Vec<Assignment>,
    /// Drop the saved state of this cell, `SYSTEM/CELL` or system if it is incompatible
    #[arg(long, value_name = "CELL")]
    discard: Vec<String>,
    #[command(flatten)]
    engine: EngineArgs,
    /// The listen address; port 0 selects a free port [default: 127.0.0.1:9347]
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<String>,
    /// The directory for durable state [default: weir-state]
    #[arg(long, value_name = "DIR")]
    state: Option<String>,
    /// Store the state in PostgreSQL, as in `postgres://weir@db.internal/billing`; the state
    /// directory then holds only the token and a cache
    #[arg(long, value_name = "URL")]
    store: Option<String>,
    /// Share the store and the partitions of each Kafka topic with a group of daemons
    #[arg(long)]
    shared: bool,
    /// Enable TLS with the certificate chain in this PEM file
    #[arg(long, value_name = "FILE")]
    tls_cert: Option<String>,
    /// The PEM file of the certificate's private key
    #[arg(long, value_name = "FILE")]
    tls_key: Option<String>,
    /// Let browser pages from these origins call the API, as in `https://app.example.com`;
    /// separate several with commas
    #[arg(long, value_name = "ORIGINS")]
    cors_origins: Option<String>,
    /// The maximum size of a request body [default: 64MiB]
    #[arg(long, value_name = "SIZE")]
    max_body: Option<String>,
    /// A system refuses records while its saved state exceeds this size [default: what the disk
    /// allows]
    #[arg(long, value_name = "SIZE")]
    state_budget: Option<String>,
    /// Above this size, a system deletes its oldest past releases early [default: what the disk
    /// allows]
    #[arg(long, value_name = "SIZE")]
    release_budget: Option<String>,
    /// Above this size, a system moves its oldest rejected rows to files [default: 256MiB]
    #[arg(long, value_name = "SIZE")]
    rejected_budget: Option<String>,
    /// A system refuses records while its undelivered rows exceed this size [default: 1GiB]
    #[arg(long, value_name = "SIZE")]
    unsent_budget: Option<String>,
    /// Records wait for a checkpoint while the ingest log exceeds this size [default: 128MiB]
    #[arg(long, value_name = "SIZE")]
    log_budget: Option<String>,
}

enum LifecycleEvent {
    StartupFinished(Result<(), SystemError>),
    ShutdownRequested,
}

pub fn serve_specs(args: &ServeArgs, registry: &Registry) -> CliResult {
    let settings = load_settings(args)?;
    settings.init_logging(LevelFilter::INFO)?;
    let daemon_settings = build_daemon_settings(args, &settings)?;
    let access = build_access(&settings)?;

    let is_out_of_memory = daemon_settings.budgets.is_out_of_memory.clone();
    let memory_pool = daemon_settings.options.memory.clone();
    spawn_memory_monitor(
        settings.get_budget("memory_budget")?,
        memory_pool,
        move |status| {
            is_out_of_memory.store(matches!(status, MemoryStatus::OverBudget(_)), Relaxed);
        },
    );
    std::panic::set_hook(Box::new(|panic| {
        tracing::error!("{}", panic.to_string().replace('\n', " "));
    }));
    let (event_sender, events) = mpsc::channel();
    let signal_sender = event_sender.clone();
    on_shutdown_signal(move || {
        let _ = signal_sender.send(LifecycleEvent::ShutdownRequested);
    });
    raise_file_limit();

    let server = Server::bind(daemon_settings, access, registry)?;
    synchronize_clock_file(&settings.get_state_directory());
    // Startup runs on another thread, so that a signal can interrupt a long replay.
    let first_event = std::thread::scope(|scope| {
        scope.spawn(|| {
            let result = server.start(&args.discard);
            let _ = event_sender.send(LifecycleEvent::StartupFinished(result));
        });
        let event = events.recv().unwrap_or(LifecycleEvent::ShutdownRequested);
        if let LifecycleEvent::ShutdownRequested = event {
            server.daemon().prepare_to_stop();
        }
        event
    });
    match first_event {
        LifecycleEvent::StartupFinished(Ok(())) => {
            announce_ready(&server);
            let _ = events.recv();
            tracing::info!("stopping");
        }
        LifecycleEvent::StartupFinished(Err(error)) => {
            let _ = server.stop();
            return Err(error.into());
        }
        LifecycleEvent::ShutdownRequested => {}
    }
    Ok(server.stop()?)
}

fn announce_ready(server: &Server) {
    let systems = server.daemon().systems();
    let names: Vec<_> = systems
        .iter()
        .map(|system| system.get_schema().name.clone())
        .collect();
    tracing::info!(systems = names.join(", "), "ready");
    // The daemon keeps serving if standard output is closed.
    let _ = print_stdout(format!("listening on {}\n", server.url()));
}

fn load_settings(args: &ServeArgs) -> Result<Settings, ConfigError> {
    args.engine.load_settings(&[
        ("listen", &args.listen),
        ("state", &args.state),
        ("store", &args.store),
        ("shared", &args.shared.then(|| "true".into())),
        ("tls_cert", &args.tls_cert),
        ("tls_key", &args.tls_key),
        ("cors_origins", &args.cors_origins),
        ("max_body", &args.max_body),
        ("state_budget", &args.state_budget),
        ("release_budget", &args.release_budget),
        ("rejected_budget", &args.rejected_budget),
        ("unsent_budget", &args.unsent_budget),
        ("log_budget", &args.log_budget),
    ])
}

fn build_daemon_settings(
    args: &ServeArgs,
    settings: &Settings,
) -> Result<weir_daemon::Settings, ConfigError> {
    let defaults = weir_daemon::Settings::default();
    let budgets = override_budgets(defaults.budgets.clone(), settings)?;
    let store = match settings.get_string("store") {
        Some(url) => Some(Postgres::parse(&url).map_err(|error| ConfigError {
            message: format!("`store`: {}", error.message),
            ..error
        })?),
        None => None,
    };
    let params = args
        .params
        .iter()
        .map(|param| (param.name.clone(), param.value.clone()));
    Ok(weir_daemon::Settings {
        specs: args.specs.clone(),
        params: params.collect(),
        state: settings.get_state_directory(),
        store,
        is_shared: settings.get_bool("shared")?.unwrap_or(false),
        options: settings.get_engine_options()?,
        checkpoint_every: settings.get_checkpoint_interval()?,
        budgets,
        ..defaults
    })
}

fn override_budgets(defaults: Budgets, settings: &Settings) -> Result<Budgets, ConfigError> {
    Ok(Budgets {
        state: settings
            .get_budget("state_budget")?
            .unwrap_or(defaults.state),
        releases: settings
            .get_budget("release_budget")?
            .unwrap_or(defaults.releases),
        log: settings.get_budget("log_budget")?.unwrap_or(defaults.log),
        rejected: settings
            .get_budget("rejected_budget")?
            .unwrap_or(defaults.rejected),
        unsent: settings
            .get_budget("unsent_budget")?
            .unwrap_or(defaults.unsent),
        ..defaults
    })
}

fn build_access(settings: &Settings) -> Result<Access, ConfigError> {
    let defaults = Access::default();
    let tls = match (
        settings.get_string("tls_cert"),
        settings.get_string("tls_key"),
    ) {
        (Some(certificate), Some(key)) => Some(weir_api::TlsIdentity {
            certificate_path: certificate.into(),
            key_path: key.into(),
        }),
        (None, None) => None,
        _ => {
            let error = ConfigError::new("only one of `tls_cert` and `tls_key` is set");
            return Err(error.with_hint("set both"));
        }
    };
    let max_body = settings.get_bytes("max_body", MAX_BODY_LIMIT)?;
    Ok(Access {
        listen: settings.get_string("listen").unwrap_or(defaults.listen),
        tokens: Tokens {
            admin: settings.get_string("token"),
            ingest: settings.get_string("ingest_token"),
            read: settings.get_string("read_token"),
        },
        tls,
        max_body: max_body.map_or(defaults.max_body, |bytes| bytes as usize),
        cors_origins: settings.get_list("cors_origins"),
    })
}
