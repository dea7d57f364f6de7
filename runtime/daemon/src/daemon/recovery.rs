//! Replays the log that a crash has left, before a changed spec or changed tables take effect.

use std::sync::Arc;

use weir_spec::{Plan, Spec};

use crate::actor_thread::SYSTEM_STACK_BYTES;
use crate::context::{DaemonContext, SystemContext};
use crate::error::{Incompatibility, SystemError};
use crate::stored::{CheckpointMetadata, LogEnd, format_1_state, get_processing_fingerprint};
use crate::{supervisor, tables};

/// Why the saved spec cannot replay the log.
#[derive(Debug, thiserror::Error)]
enum ReplayError {
    #[error("its expressions no longer have the types of the stored state")]
    TypesChanged,
    #[error("its parameters or environment have changed")]
    ParamsChanged,
    #[error("{0}")]
    System(#[from] SystemError),
}

/// Returns whether `plan` computes the same results from the log as the plan of `metadata`.
fn is_equivalent(plan: &Plan, metadata: &CheckpointMetadata) -> bool {
    plan.fingerprint == metadata.fingerprint
        || metadata
            .settings
            .as_ref()
            .is_some_and(|saved| saved.processing_fingerprint == get_processing_fingerprint(plan))
}

/// Replays the log with the spec, parameters and tables that accepted it, if those of `new_plan`
/// differ. If the saved spec fails, the log is left to `new_plan`.
pub(super) fn replay_log_with_saved_spec(
    daemon: &Arc<DaemonContext>,
    new_plan: &Plan,
    discards: &[String],
) -> Result<(), SystemError> {
    let system = &new_plan.name;
    let store = daemon.store.open_system(system)?;
    let Some(metadata) = CheckpointMetadata::read(&store)? else {
        return Ok(());
    };
    let Some(saved_spec) = metadata.spec.clone() else {
        return Ok(());
    };
    let is_unchanged = metadata.fingerprint == new_plan.fingerprint
        && metadata.table_files_fingerprint == Some(tables::get_files_fingerprint(new_plan));
    if is_unchanged
        || LogEnd::read(&store)?.is_some()
        || store.read_log_entry(metadata.log_sequence + 1)?.is_none()
    {
        return Ok(());
    }
    // A checkpoint of format 1 does not record which cells a changed value affects.
    let allows_new_params = discards.contains(system)
        || metadata.settings.is_none()
        || is_equivalent(new_plan, &metadata);
    let new_layouts = format_1_state::collect_layouts(new_plan);
    let result = std::thread::scope(|scope| {
        let builder = std::thread::Builder::new().stack_size(SYSTEM_STACK_BYTES);
        let thread = builder.spawn_scoped(scope, || {
            replay_log(daemon, saved_spec, &metadata, &new_layouts)
        });
        thread
            .map_err(SystemError::Thread)?
            .join()
            .map_err(|_| SystemError::Stopped)
    })?;
    match result {
        Ok(()) => Ok(()),
        Err(ReplayError::System(
            error @ (SystemError::Store(_)
            | SystemError::Incompatible(_)
            | SystemError::Thread(_)
            | SystemError::Stopped),
        )) => Err(error),
        Err(ReplayError::ParamsChanged) if !allows_new_params => {
            Err(Incompatibility::LogParamsChanged {
                system: system.clone(),
            }
            .into())
        }
        Err(error) => {
            tracing::warn!(
                system,
                "its log is counted with the new spec, since the old one fails: {error}"
            );
            Ok(())
        }
    }
}

fn replay_log(
    daemon: &Arc<DaemonContext>,
    mut spec: Spec,
    metadata: &CheckpointMetadata,
    new_layouts: &format_1_state::LayoutsByCell,
) -> Result<(), ReplayError> {
    let mut lacks_key = false;
    if let Some(encrypted) = metadata
        .settings
        .as_ref()
        .and_then(|settings| settings.params.as_ref())
    {
        let params = encrypted
            .decrypt(&daemon.settings.state)
            .unwrap_or_else(|| {
                lacks_key = true;
                daemon
                    .settings
                    .params
                    .iter()
                    .filter(|(name, _)| spec.uses_param(name))
                    .cloned()
                    .collect()
            });
        spec = spec.with_params(params);
    }
    let plan = match spec.load(&daemon.registry) {
        Ok(plan) => plan,
        Err(_) if lacks_key => return Err(ReplayError::ParamsChanged),
        Err(error) => return Err(SystemError::from(error).into()),
    };
    if !format_1_state::allows_replay(metadata, &plan, new_layouts) {
        return Err(ReplayError::TypesChanged);
    }
    if !is_equivalent(&plan, metadata) {
        return Err(ReplayError::ParamsChanged);
    }
    let context = SystemContext::new(daemon.clone(), &plan).map_err(SystemError::from)?;
    Ok(supervisor::checkpoint_log(Arc::new(context), spec)?)
}
