//! The supervisor's part of a reload.

use tokio::sync::{mpsc, oneshot};
use weir_spec::Spec;

use super::requests::Request;
use super::state::{Deployment, Readiness, StartMode, SupervisorState};
use crate::actor_thread::block_on;
use crate::compatibility::{self, Compatibility};
use crate::error::{RequestError, SystemError};
use crate::launch;
use crate::status::Condition;

type Reply<T> = oneshot::Sender<Result<T, SystemError>>;

/// A step of a reload. Each variant is documented at its method in [`ReloadLock`].
enum ReloadCommand {
    Confirm {
        reply: Reply<()>,
    },
    Checkpoint {
        reply: Reply<()>,
    },
    CheckSpec {
        spec: Spec,
        discards: Vec<String>,
        reply: Reply<Option<Compatibility>>,
    },
    ReplaceSpec {
        spec: Spec,
        discards: Vec<String>,
        reply: Reply<()>,
    },
    PrepareRemoval {
        discards: Vec<String>,
        reply: Reply<()>,
    },
}

/// Makes the supervisor execute only the commands of a [`ReloadLock`], until that lock is dropped.
pub(super) struct SuspendForReload(mpsc::UnboundedReceiver<ReloadCommand>);

impl Request for SuspendForReload {
    type Response = ();
    const NAME: &'static str = "reload";

    async fn execute(mut self, state: &mut SupervisorState) -> Result<(), RequestError> {
        while let Some(command) = self.0.recv().await {
            match command {
                ReloadCommand::Confirm { reply } => drop(reply.send(Ok(()))),
                ReloadCommand::Checkpoint { reply } => {
                    drop(reply.send(checkpoint_if_running(state).await))
                }
                ReloadCommand::CheckSpec {
                    spec,
                    discards,
                    reply,
                } => {
                    drop(reply.send(check_spec(state, &spec, &discards).await));
                }
                ReloadCommand::ReplaceSpec {
                    spec,
                    discards,
                    reply,
                } => {
                    drop(reply.send(replace_spec(state, spec, &discards).await));
                }
                ReloadCommand::PrepareRemoval { discards, reply } => {
                    drop(reply.send(prepare_removal(state, &discards).await));
                }
            }
        }
        Ok(())
    }
}

/// Exclusive access to a supervisor. While the lock exists, other requests wait in the mailbox.
///
/// All methods block until the supervisor has responded.
pub(crate) struct ReloadLock(mpsc::UnboundedSender<ReloadCommand>);

impl ReloadLock {
    /// Returns a lock, and the request that the supervisor must receive for the lock to work.
    pub(super) fn new() -> (Self, SuspendForReload) {
        let (sender, receiver) = mpsc::unbounded_channel();
        (Self(sender), SuspendForReload(receiver))
    }

    fn send_command<T>(
        &self,
        create_command: impl FnOnce(Reply<T>) -> ReloadCommand,
    ) -> Result<T, SystemError> {
        let (reply, response) = oneshot::channel();
        self.0
            .send(create_command(reply))
            .map_err(|_| SystemError::Stopped)?;
        block_on(response).map_err(|_| SystemError::Stopped)?
    }

    /// Waits until the supervisor has completed all earlier requests.
    pub(super) fn wait_until_acquired(&self) -> Result<(), SystemError> {
        self.send_command(|reply| ReloadCommand::Confirm { reply })
    }

    /// Takes a checkpoint if the system is running, so that the store has all of its state.
    pub fn take_checkpoint(&self) -> Result<(), SystemError> {
        self.send_command(|reply| ReloadCommand::Checkpoint { reply })
    }

    /// Returns how `spec` differs from the saved state, or `None` if the system already runs
    /// `spec`.
    pub fn check_spec(
        &self,
        spec: &Spec,
        discards: &[String],
    ) -> Result<Option<Compatibility>, SystemError> {
        self.send_command(|reply| ReloadCommand::CheckSpec {
            spec: spec.clone(),
            discards: discards.to_vec(),
            reply,
        })
    }

    /// Restarts the system with `spec`. See [`replace_spec`].
    pub fn replace_spec(&self, spec: Spec, discards: &[String]) -> Result<(), SystemError> {
        self.send_command(|reply| ReloadCommand::ReplaceSpec {
            spec,
            discards: discards.to_vec(),
            reply,
        })
    }

    /// Pauses the system, and resets its cells if `discards` names the system.
    pub fn prepare_removal(&self, discards: &[String]) -> Result<(), SystemError> {
        self.send_command(|reply| ReloadCommand::PrepareRemoval {
            discards: discards.to_vec(),
            reply,
        })
    }
}

async fn checkpoint_if_running(state: &mut SupervisorState) -> Result<(), SystemError> {
    if state.prepare_pipeline(Readiness::Drained).await.is_ok() {
        state.checkpoint_now().await?;
    }
    Ok(())
}

async fn check_spec(
    state: &mut SupervisorState,
    spec: &Spec,
    discards: &[String],
) -> Result<Option<Compatibility>, SystemError> {
    let context = state.context.clone();
    let plan = spec.load(&context.daemon.registry)?;
    let reads_files = plan
        .nodes
        .iter()
        .any(|node| !node.built.properties.input_paths.is_empty());
    let is_up = state.pipeline.is_some() || context.metrics.get_condition() != Condition::Failed;
    if !reads_files && is_up && context.get_schema().fingerprint == plan.fingerprint {
        return Ok(None);
    }
    checkpoint_if_running(state).await?;
    compatibility::check_plan(&plan, &context.store, discards).map(Some)
}

async fn prepare_removal(
    state: &mut SupervisorState,
    discards: &[String],
) -> Result<(), SystemError> {
    // The records in the mailbox must be refused, rather than acknowledged and then deleted.
    if let Some(pipeline) = &mut state.pipeline {
        pipeline.is_paused = true;
    }
    let is_discarded = discards.contains(&state.context.name);
    reset_discarded_cells(state, |_| is_discarded)
        .await
        .map(drop)
}

/// Resets the cells that are about to be discarded, so that their totals remain among the past
/// releases. Returns their names.
async fn reset_discarded_cells(
    state: &mut SupervisorState,
    is_discarded: impl Fn(&str) -> bool,
) -> Result<Vec<String>, SystemError> {
    let Some(pipeline) = &mut state.pipeline else {
        return Ok(Vec::new());
    };
    let non_empty_cells = pipeline.list_non_empty_cells().await?;
    let mut cells = Vec::new();
    // A downstream cell goes first, while it still has the results of the upstream cells.
    for cell in pipeline.schema.cells.iter().rev() {
        if cell.is_releasable && non_empty_cells.contains(&cell.name) && is_discarded(&cell.name) {
            cells.push(cell.name.clone());
        }
    }
    if !cells.is_empty() {
        // The resets share one checkpoint, so that no record comes between them.
        let execution = state.execute_once(None, async |pipeline| {
            for cell in &cells {
                pipeline.engine.send_command(cell, false, true)?;
            }
            pipeline.take_checkpoint().await
        });
        execution.await?;
    }
    Ok(cells)
}

/// Restarts the system with `spec`. If that fails before its first checkpoint, the old spec stays.
pub(super) async fn replace_spec(
    state: &mut SupervisorState,
    spec: Spec,
    discards: &[String],
) -> Result<(), SystemError> {
    let Some(compatibility) = check_spec(state, &spec, discards).await? else {
        return Ok(());
    };
    let context = state.context.clone();
    let mut plan = spec.load(&context.daemon.registry)?;
    launch::open_sinks(&mut launch::detach_sinks(&mut plan))
        .map_err(|error| SystemError::from(error).redact(&plan.name, &plan.secrets))?;
    let reset_cells =
        reset_discarded_cells(state, |cell| compatibility.dropped_cells.contains(cell)).await?;

    let old_deployment =
        std::mem::replace(&mut state.deployment, Deployment::new(spec, compatibility));
    let get_checkpoint_count = || context.metrics.lock().status.checkpoints;
    let old_checkpoint_count = get_checkpoint_count();
    let Err(error) = state.start_pipeline(StartMode::Load).await else {
        return Ok(());
    };
    // A commit that is reported as failed may have succeeded.
    if get_checkpoint_count() != old_checkpoint_count || matches!(error, SystemError::Store(_)) {
        let message = error.to_string();
        state.handle_failure(error);
        return Err(SystemError::NewSpecFailed { message });
    }
    state.deployment = old_deployment;
    if reset_cells.is_empty() {
        return Err(error);
    }
    Err(SystemError::ReloadRolledBack {
        source: Box::new(error),
        reset_cells,
    })
}
