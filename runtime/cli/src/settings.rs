//! Operational settings. Flags override `WEIR_*` variables, which override the settings file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytesize::ByteSize;
use clap::Args;
use config::{Config, Environment, File, FileFormat};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use weir_core::ConfigError;
use weir_engine::Options;

/// The only setting that is a list: text with commas, or an array in the settings file.
const LIST_KEY: &str = "cors_origins";
/// All settings. One file can serve every command, and each command reads only the keys it needs.
const KEYS: [&str; 25] = [
    "workers",
    "batch_rows",
    "log",
    "log_format",
    "checkpoint_every",
    "listen",
    "state",
    "store",
    "shared",
    "tls_cert",
    "tls_key",
    "max_body",
    LIST_KEY,
    "memory_budget",
    "state_budget",
    "release_budget",
    "log_budget",
    "rejected_budget",
    "unsent_budget",
    "token",
    "ingest_token",
    "read_token",
    "url",
    "ca_cert",
    "retry_for",
];
const MAX_WORKERS: usize = 1024;
const MAX_BATCH_ROWS: usize = 1 << 20;
const MAX_BUDGET_BYTES: u64 = 1 << 50;

/// The key of a setting, and the value of its flag if the flag is present.
pub type FlagValue<'a> = (&'static str, &'a Option<String>);

/// Values are kept as text and parsed on access, because `config` would round 2.6 to the integer 3.
pub struct Settings(BTreeMap<String, String>);

#[derive(Clone, Copy)]
enum LogFormat {
    Text,
    Json,
}

impl Settings {
    pub fn load(file: Option<&Path>, flags: &[FlagValue<'_>]) -> Result<Self, ConfigError> {
        let values = merge_layers(file, flags)
            .map_err(|error| ConfigError::new(format!("cannot read the settings: {error}")))?;
        match values.keys().find(|key| !KEYS.contains(&key.as_str())) {
            Some(unknown_key) => Err(ConfigError::unknown_name("setting", unknown_key, KEYS)),
            None => Ok(Self(values)),
        }
    }

    pub fn get_string(&self, key: &str) -> Option<String> {
        self.0.get(key).cloned()
    }

    pub fn get_list(&self, key: &str) -> Vec<String> {
        let items = self.0.get(key).into_iter().flat_map(|text| text.split(','));
        let items = items.map(str::trim).filter(|item| !item.is_empty());
        items.map(str::to_owned).collect()
    }

    /// Parses the value of `key`. `expected` describes the valid values, for the error's hint.
    fn parse_value<T>(
        &self,
        key: &str,
        expected: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>, ConfigError> {
        let Some(text) = self.0.get(key) else {
            return Ok(None);
        };
        match parse(text.trim()) {
            Some(value) => Ok(Some(value)),
            None => Err(ConfigError::new(format!("the setting `{key}` is `{text}`"))
                .with_hint(format!("expected {expected}"))),
        }
    }

    fn get_count(&self, key: &str, max: usize) -> Result<Option<usize>, ConfigError> {
        self.parse_value(key, &format!("a whole number from 1 to {max}"), |text| {
            text.parse().ok().filter(|count| (1..=max).contains(count))
        })
    }

    pub fn get_bool(&self, key: &str) -> Result<Option<bool>, ConfigError> {
        self.parse_value(key, "`true` or `false`", |text| {
            weir_core::number::parse_bool(text.as_bytes()).ok()
        })
    }

    pub fn get_bytes(&self, key: &str, max: u64) -> Result<Option<u64>, ConfigError> {
        let expected = format!("a size such as `64MiB`, up to {}", ByteSize(max));
        self.parse_value(key, &expected, |text| {
            let ByteSize(bytes) = text.parse().ok()?;
            (1..=max).contains(&bytes).then_some(bytes)
        })
    }

    pub fn get_budget(&self, key: &str) -> Result<Option<u64>, ConfigError> {
        self.get_bytes(key, MAX_BUDGET_BYTES)
    }

    pub fn get_duration(&self, key: &str) -> Result<Option<Duration>, ConfigError> {
        self.parse_value(key, "a duration such as `5s`", |text| {
            let micros = weir_core::time::Duration::parse_fixed(text).ok()?;
            Some(Duration::from_micros(micros as u64))
        })
    }

    pub fn get_state_directory(&self) -> PathBuf {
        match self.get_string("state") {
            Some(directory) => directory.into(),
            None => weir_daemon::Settings::default().state,
        }
    }

    pub fn get_checkpoint_interval(&self) -> Result<Duration, ConfigError> {
        let interval = self.get_duration("checkpoint_every")?;
        Ok(interval.unwrap_or_else(|| weir_daemon::Settings::default().checkpoint_every))
    }

    pub fn get_engine_options(&self) -> Result<Options, ConfigError> {
        let defaults = Options::default();
        if let Some(budget) = self.get_budget("memory_budget")? {
            defaults
                .memory
                .set_budget(usize::try_from(budget).unwrap_or(usize::MAX));
        }
        Ok(Options {
            workers: self
                .get_count("workers", MAX_WORKERS)?
                .unwrap_or(defaults.workers),
            batch_rows: self
                .get_count("batch_rows", MAX_BATCH_ROWS)?
                .unwrap_or(defaults.batch_rows),
            ..defaults
        })
    }

    /// Logs to standard error, unless the embedding program has already installed a subscriber.
    pub fn init_logging(&self, default_level: LevelFilter) -> Result<(), ConfigError> {
        let level = self
            .parse_value(
                "log",
                "one of off, error, warn, info, debug and trace",
                |text| text.parse().ok(),
            )?
            .unwrap_or(default_level);
        let format = self.parse_value("log_format", "`text` or `json`", |text| match text {
            "text" => Some(LogFormat::Text),
            "json" => Some(LogFormat::Json),
            _ => None,
        })?;
        // At lower levels these libraries log requests, including their tokens.
        let library_levels =
            ["actix", "h2", "mio", "rustls"].map(|target| (target, level.min(LevelFilter::WARN)));
        let filter = Targets::new()
            .with_default(level)
            .with_targets(library_levels);
        let subscriber = tracing_subscriber::registry().with(filter);
        let layer = tracing_subscriber::fmt::layer().with_writer(std::io::stderr);
        let _ = match format.unwrap_or(LogFormat::Text) {
            LogFormat::Text => subscriber.with(layer.with_target(false)).try_init(),
            LogFormat::Json => subscriber.with(layer.json().flatten_event(true)).try_init(),
        };
        Ok(())
    }
}

fn merge_layers(
    file: Option<&Path>,
    flags: &[FlagValue<'_>],
) -> Result<BTreeMap<String, String>, config::ConfigError> {
    let mut builder = Config::builder();
    if let Some(path) = file {
        builder = builder.add_source(File::from(path).format(FileFormat::Toml));
    }
    // Only known keys are read, because specs may use other `WEIR_*` variables.
    let mut variables = config::Map::new();
    for key in KEYS {
        let name = format!("WEIR_{}", key.to_uppercase());
        if let Ok(value) = std::env::var(&name) {
            variables.insert(name, value);
        }
    }
    builder = builder.add_source(
        Environment::with_prefix("WEIR")
            .source(Some(variables))
            .ignore_empty(true),
    );
    for &(key, value) in flags {
        builder = builder.set_override_option(key, value.clone())?;
    }
    if let Ok(items) = builder.build_cloned()?.get::<Vec<String>>(LIST_KEY) {
        builder = builder.set_override(LIST_KEY, items.join(","))?;
    }
    builder.build()?.try_deserialize()
}

#[derive(Args)]
#[command(next_help_heading = "Settings (also from `WEIR_NAME` variables and the settings file)")]
pub struct EngineArgs {
    /// A TOML file of settings, such as `batch_rows = 4096`
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The number of worker threads [default: one per core]
    #[arg(long, value_name = "N")]
    workers: Option<String>,
    /// The maximum number of records in a batch [default: 16384]
    #[arg(long, value_name = "N")]
    batch_rows: Option<String>,
    /// State moves to disk to keep the process within this memory use [default: 3/4 of the limit]
    #[arg(long, value_name = "SIZE")]
    memory_budget: Option<String>,
    /// The interval between checkpoints [default: 5s]
    #[arg(long, value_name = "DURATION")]
    checkpoint_every: Option<String>,
    /// The log level: off, error, warn, info, debug or trace [default: warn; info for a daemon]
    #[arg(long, value_name = "LEVEL")]
    log: Option<String>,
    /// The log format: `text` or `json` [default: text]
    #[arg(long, value_name = "FORMAT")]
    log_format: Option<String>,
}

impl EngineArgs {
    /// Loads the settings with these flags and the command's `other_flags`.
    pub fn load_settings(&self, other_flags: &[FlagValue<'_>]) -> Result<Settings, ConfigError> {
        let mut flags = vec![
            ("workers", &self.workers),
            ("batch_rows", &self.batch_rows),
            ("memory_budget", &self.memory_budget),
            ("checkpoint_every", &self.checkpoint_every),
            ("log", &self.log),
            ("log_format", &self.log_format),
        ];
        flags.extend_from_slice(other_flags);
        Settings::load(self.config.as_deref(), &flags)
    }
}
