//! Runs all systems of one process.

mod recovery;
mod reload;
mod specs;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use dashmap::DashMap;
use parking_lot::Mutex;
use weir_core::{ConfigError, Registry, state};
use weir_store::{Retention, Store, StoreError};

use reload::Reload;
pub use reload::Reloaded;
pub use specs::list_spec_files;
use specs::{LoadedSpec, load_specs};

use crate::checkpoint::RESET_RETENTION;
use crate::compatibility::Compatibility;
use crate::context::{DaemonContext, SystemContext};
use crate::error::{Incompatibility, RequestError, SystemError};
use crate::handle::SystemHandle;
use crate::idempotency::IdempotencyKey;
use crate::settings::Settings;
use crate::stored::{PAYLOAD_MIGRATIONS, redact_format_1_rows};
use crate::subscription::SubscriptionEnd;
use crate::supervisor::SystemThread;
use crate::tokens::TokenRegistry;

/// The name under which the idempotency keys of reloads are stored. No system can have it.
const RELOAD_NAMESPACE: &str = "";

type SystemThreads = BTreeMap<String, SystemThread>;

/// Runs systems until it is stopped or dropped.
pub struct Daemon {
    context: Arc<DaemonContext>,
    systems: DashMap<String, SystemHandle>,
    /// Locked for the whole of a reload or a stop.
    threads: Mutex<SystemThreads>,
}

impl Daemon {
    /// Checks the specs, and opens and locks the store. No system runs before the first
    /// [`Self::reload`].
    ///
    /// # Errors
    /// Fails if a spec is invalid, two specs conflict, or the store cannot be opened.
    pub fn open(settings: Settings, registry: &Registry) -> Result<Self, SystemError> {
        if settings.is_shared && settings.store.is_none() {
            return Err(Incompatibility::SharedSqlite.into());
        }
        load_specs(&settings, registry)?;
        let store = Store::open(
            &settings.state,
            settings.store.as_ref(),
            settings.get_session_timeout(),
            PAYLOAD_MIGRATIONS,
        )?;
        redact_format_1_rows(&store)?;
        let context = DaemonContext::new(settings, registry.clone(), store);
        Ok(Self {
            context: Arc::new(context),
            systems: DashMap::new(),
            threads: Mutex::default(),
        })
    }

    /// Returns the store.
    pub fn store(&self) -> &Store {
        &self.context.store
    }

    /// Returns the scoped read tokens.
    pub fn tokens(&self) -> TokenRegistry {
        TokenRegistry {
            context: self.context.clone(),
        }
    }

    /// Returns the system `name`.
    ///
    /// # Errors
    /// Returns [`RequestError::NotFound`] if no such system is running.
    pub fn system(&self, name: &str) -> Result<SystemHandle, RequestError> {
        if let Some(handle) = self.systems.get(name) {
            return Ok(handle.clone());
        }
        let systems = self.systems();
        let names = systems.iter().map(|handle| handle.context.name.as_str());
        Err(RequestError::NotFound(
            ConfigError::unknown_name("system", name, names).to_string(),
        ))
    }

    /// Returns all running systems, in name order.
    pub fn systems(&self) -> Vec<SystemHandle> {
        let mut handles: Vec<_> = self.systems.iter().map(|handle| handle.clone()).collect();
        handles.sort_by(|left, right| left.context.name.cmp(&right.context.name));
        handles
    }

    fn start_system(
        &self,
        loaded: LoadedSpec,
        compatibility: Compatibility,
        threads: &mut SystemThreads,
    ) -> Result<(), SystemError> {
        let LoadedSpec { spec, plan } = loaded;
        let context = Arc::new(SystemContext::new(self.context.clone(), &plan)?);
        let thread = SystemThread::spawn(context.clone(), spec, compatibility)?;
        let supervisor = thread.address.clone();
        self.systems.insert(
            plan.name.clone(),
            SystemHandle {
                context,
                supervisor,
            },
        );
        threads.insert(plan.name, thread);
        Ok(())
    }

    fn stop_system(&self, name: &str, threads: &mut SystemThreads) -> Result<(), SystemError> {
        let (Some((_, handle)), Some(thread)) = (self.systems.remove(name), threads.remove(name))
        else {
            return Ok(());
        };
        thread.request_stop();
        let result = thread.join();
        handle
            .context
            .subscribers
            .end_all(SubscriptionEnd::SystemStopped);
        result
    }

    /// Reads the specs, and starts, changes and stops systems to match them. This blocks.
    ///
    /// `discards` names the cells and systems whose state may be deleted. With `is_dry_run`, the
    /// changes are only reported.
    ///
    /// # Errors
    /// If any spec is invalid, or would lose state that `discards` does not name, nothing changes.
    /// The inner error means that the daemon is stopping, or `key` belongs to a different request.
    pub fn reload(
        &self,
        discards: &[String],
        is_dry_run: bool,
        key: Option<&IdempotencyKey>,
    ) -> Result<Result<Reloaded, RequestError>, SystemError> {
        let mut threads = self.threads.lock();
        let now = self.context.settings.read_clock();
        if self.context.is_stopping() {
            return Ok(Err(RequestError::Unavailable(
                "the daemon is stopping".into(),
            )));
        }
        let _span = tracing::debug_span!("reload", is_dry_run).entered();
        let reload = Reload {
            daemon: self,
            discards,
            threads: &mut threads,
        };
        if is_dry_run {
            return reload.preview_changes().map(Ok);
        }
        expire_unowned_rows(self.store(), now)?;
        let Some(key) = key else {
            return reload.apply_changes().map(Ok);
        };
        let key_store = self.store().open_system(RELOAD_NAMESPACE)?;
        match key.verify_record(key_store.find_idempotency_record(&key.name, now)?) {
            Ok(Some(record)) => return Ok(Ok(state::decode(&record.response)?)),
            Ok(None) => {}
            Err(error) => return Ok(Err(error)),
        }
        let report = reload.apply_changes()?;
        let record = key.create_record(now, state::encode(&report)?);
        let retention = if discards.is_empty() {
            Retention::Temporary
        } else {
            Retention::Permanent
        };
        key_store.commit(|commit| commit.add_idempotency_records(&[record], retention))?;
        Ok(Ok(report))
    }

    /// Ends subscriptions, and interrupts the reading of files. Other requests are still served.
    pub fn prepare_to_stop(&self) {
        self.context.is_stopping.store(true, Relaxed);
        for handle in self.systems() {
            handle
                .context
                .subscribers
                .end_all(SubscriptionEnd::DaemonStopping);
        }
    }

    /// Takes a last checkpoint of each system, and lets the sinks deliver what they can.
    ///
    /// # Errors
    /// Returns the first error of a last checkpoint. All systems are stopped regardless.
    pub fn stop(&self) -> Result<(), SystemError> {
        self.prepare_to_stop();
        let mut threads = self.threads.lock();
        for thread in threads.values() {
            thread.request_stop();
        }
        let names: Vec<_> = threads.keys().cloned().collect();
        let mut result = Ok(());
        for name in names {
            result = result.and(self.stop_system(&name, &mut threads));
        }
        result
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if let Err(error) = self.stop() {
            tracing::error!("{error}");
        }
    }
}

/// Deletes the idempotency keys of reloads, and the keys and past releases of removed systems, that
/// have expired by `now`. A running system expires its own rows at each checkpoint.
fn expire_unowned_rows(store: &Store, now: i64) -> Result<(), StoreError> {
    let mut names = store.list_systems()?;
    names.push(RELOAD_NAMESPACE.into());
    for name in names {
        let system = store.open_system(&name)?;
        if system.read_metadata()?.is_none() {
            system.commit(|commit| commit.remove_expired(now, now - RESET_RETENTION))?;
            system.purge_deleted_batches()?;
        }
    }
    Ok(())
}
