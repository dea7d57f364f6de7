//! Makes the running systems match the specs: all of them, or none.
//!
//! A reload first checks each spec against the saved state, and tries its files and sinks, while
//! the systems keep running. It then suspends the systems that change and checks them again,
//! because records may have arrived in between. Only then does it change the first system.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::recovery::replay_log_with_saved_spec;
use super::specs::{LoadedSpec, load_specs};
use super::{Daemon, SystemThreads};
use crate::actor_thread::block_on;
use crate::compatibility::{self, Compatibility};
use crate::error::{Incompatibility, SystemError};
use crate::handle::SystemHandle;
use crate::stored::vacuum_if_pending;
use crate::supervisor::ReloadLock;
use crate::supervisor::requests::CheckpointLog;
use crate::{launch, trial};

/// The changes that a reload has made, or would make.
// Idempotency records store the fields in this order.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Reloaded {
    /// The new systems.
    pub added: Vec<String>,
    /// The systems that have a new spec, or have read their files again.
    pub reloaded: Vec<String>,
    /// The systems that no spec defines any more.
    pub removed: Vec<String>,
    /// The discarded states, the aggregate calls that count from now on, and the results that
    /// change for past records.
    pub notes: Vec<String>,
}

/// A system that is to be added or given a new spec.
struct Update {
    loaded: LoadedSpec,
    compatibility: Compatibility,
}

#[derive(Default)]
struct Changes {
    updates: Vec<Update>,
    /// The systems whose state is deleted.
    removals: Vec<String>,
    /// The systems that this daemon leaves to the rest of its group.
    departures: Vec<String>,
}

type ReloadLocks = BTreeMap<String, ReloadLock>;

/// One reload of a daemon.
pub(super) struct Reload<'a> {
    pub daemon: &'a Daemon,
    pub discards: &'a [String],
    pub threads: &'a mut SystemThreads,
}

fn lock_system(handle: &SystemHandle) -> Result<ReloadLock, SystemError> {
    handle.supervisor.lock_for_reload(&handle.context.name)
}

impl Reload<'_> {
    /// Reports the changes without making them. No sink is opened, since that may create its
    /// output.
    pub fn preview_changes(self) -> Result<Reloaded, SystemError> {
        let changes = self.plan_changes()?;
        for update in self.list_trial_updates(&changes) {
            self.try_files(update)?;
        }
        self.build_report(&changes)
    }

    pub fn apply_changes(mut self) -> Result<Reloaded, SystemError> {
        let mut changes = self.plan_changes()?;
        for update in self.list_trial_updates(&changes) {
            self.try_files(update)?;
            self.try_sinks(update)?;
        }
        let locks = self.lock_systems(&mut changes)?;
        let report = self.build_report(&changes)?;
        let mut changed_systems = Vec::new();
        match self.commit_changes(changes, locks, &mut changed_systems) {
            Ok(()) => {}
            Err(error) if changed_systems.is_empty() => return Err(error),
            Err(error) => {
                return Err(SystemError::PartialReload {
                    source: Box::new(error),
                    changed_systems,
                });
            }
        }
        if let Err(error) = vacuum_if_pending(self.daemon.store()) {
            tracing::warn!(
                "free pages of the store may hold parameter values until the next reload: {error}"
            );
        }
        for note in &report.notes {
            tracing::warn!("{note}");
        }
        Ok(report)
    }

    /// Reads the specs, and checks them against the saved state.
    fn plan_changes(&self) -> Result<Changes, SystemError> {
        let context = &self.daemon.context;
        let specs = load_specs(&context.settings, &context.registry)?;
        let stored_names = context.store.list_systems()?;
        let new_name = specs.keys().find(|name| !stored_names.contains(name));
        let mut changes = Changes::default();
        for name in stored_names
            .iter()
            .filter(|name| !specs.contains_key(*name))
        {
            let store = context.store.open_system(name)?;
            let handle = self.daemon.system(name).ok();
            // Other daemons may still run the system.
            if context.settings.is_shared && !self.discards.contains(name) {
                if let (Some(new_name), Some(_)) = (new_name, store.read_metadata()?) {
                    return Err(Incompatibility::PossibleRename {
                        stored_name: name.clone(),
                        new_name: new_name.clone(),
                    }
                    .into());
                }
                if handle.is_some() {
                    changes.departures.push(name.clone());
                }
                continue;
            }
            if let Some(handle) = handle {
                lock_system(&handle)?.take_checkpoint()?;
            }
            compatibility::check_removal(&store, name, self.discards)?;
            if store.read_metadata()?.is_some() {
                changes.removals.push(name.clone());
            }
        }
        for (name, loaded) in specs {
            let compatibility = if let Ok(handle) = self.daemon.system(&name) {
                if handle.get_schema().fingerprint != loaded.plan.fingerprint {
                    // After a failure, the check takes the checkpoint or reports the error.
                    let _ = block_on(handle.supervisor.send_request(&name, CheckpointLog));
                }
                lock_system(&handle)?.check_spec(&loaded.spec, self.discards)?
            } else {
                replay_log_with_saved_spec(context, &loaded.plan, self.discards)?;
                Some(compatibility::check_plan(
                    &loaded.plan,
                    &context.store.open_system(&name)?,
                    self.discards,
                )?)
            };
            if let Some(compatibility) = compatibility {
                changes.updates.push(Update {
                    loaded,
                    compatibility,
                });
            }
        }
        Ok(changes)
    }

    /// Returns the updates that need a trial. At the daemon's start there is no system to protect.
    fn list_trial_updates<'changes>(&self, changes: &'changes Changes) -> &'changes [Update] {
        if self.threads.is_empty() {
            &[]
        } else {
            &changes.updates
        }
    }

    fn try_files(&self, update: &Update) -> Result<(), SystemError> {
        trial::check_files(
            &self.daemon.context,
            &update.loaded.spec,
            &update.compatibility.dropped_cells,
        )
    }

    fn try_sinks(&self, update: &Update) -> Result<(), SystemError> {
        let mut plan = update.loaded.spec.load(&self.daemon.context.registry)?;
        launch::open_sinks(&mut launch::detach_sinks(&mut plan))
            .map_err(|error| SystemError::from(error).redact(&plan.name, &plan.secrets))
    }

    /// Suspends the running systems that `changes` affects, and repeats their checks on state that
    /// can no longer change.
    fn lock_systems(&self, changes: &mut Changes) -> Result<ReloadLocks, SystemError> {
        let mut locks = ReloadLocks::new();
        // The daemons of a group all lock in name order, so that they cannot deadlock.
        for handle in self.daemon.systems() {
            let name = &handle.context.name;
            let update = changes
                .updates
                .iter_mut()
                .find(|update| update.loaded.plan.name == *name);
            if update.is_none() && !changes.removals.contains(name) {
                continue;
            }
            let lock = lock_system(&handle)?;
            if let Some(update) = update {
                update.compatibility = lock
                    .check_spec(&update.loaded.spec, self.discards)?
                    .unwrap_or_default();
            } else {
                lock.take_checkpoint()?;
                compatibility::check_removal(&handle.context.store, name, self.discards)?;
            }
            locks.insert(name.clone(), lock);
        }
        Ok(locks)
    }

    fn build_report(&self, changes: &Changes) -> Result<Reloaded, SystemError> {
        let context = &self.daemon.context;
        let removed = [&changes.removals[..], &changes.departures].concat();
        let mut report = Reloaded {
            removed,
            ..Reloaded::default()
        };
        for Update {
            loaded,
            compatibility,
        } in &changes.updates
        {
            let plan = &loaded.plan;
            if self.daemon.systems.contains_key(&plan.name) {
                report.reloaded.push(plan.name.clone());
            } else {
                report.added.push(plan.name.clone());
            }
            let store = context.store.open_system(&plan.name)?;
            report.notes.extend_from_slice(&compatibility.notes);
            report.notes.extend(compatibility::list_changed_results(
                plan,
                &compatibility.dropped_cells,
                &store,
                &context.registry,
            )?);
        }
        Ok(report)
    }

    /// Applies `changes`, and adds the name of each changed system to `changed_systems`.
    fn commit_changes(
        &mut self,
        changes: Changes,
        mut locks: ReloadLocks,
        changed_systems: &mut Vec<String>,
    ) -> Result<(), SystemError> {
        for name in changes.removals {
            self.remove_system(&name, locks.remove(&name))?;
            changed_systems.push(name);
        }
        for name in changes.departures {
            self.daemon.stop_system(&name, self.threads)?;
            changed_systems.push(name);
        }
        for Update {
            loaded,
            compatibility,
        } in changes.updates
        {
            let name = loaded.plan.name.clone();
            if let Some(lock) = locks.remove(&name) {
                lock.replace_spec(loaded.spec, self.discards)?;
                changed_systems.push(name);
            } else {
                self.daemon
                    .start_system(loaded, compatibility, self.threads)?;
            }
        }
        Ok(())
    }

    fn remove_system(&mut self, name: &str, lock: Option<ReloadLock>) -> Result<(), SystemError> {
        if let Some(lock) = lock {
            lock.prepare_removal(self.discards)?;
        }
        self.daemon.stop_system(name, self.threads)?;
        let store = self.daemon.store().open_system(name)?;
        // A system that was down may have recovered and accepted records since it was checked.
        compatibility::check_removal(&store, name, self.discards)?;
        // A later system with the same name must not accept these tokens.
        self.daemon.store().remove_system_tokens(name, |_| true)?;
        Ok(store.discard_system(|_| Ok(()))?)
    }
}
