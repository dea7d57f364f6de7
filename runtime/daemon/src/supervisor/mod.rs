//! Starts, restarts, reloads and stops one system, on a thread of its own.

mod actor;
mod election;
mod erase;
mod maintenance;
mod operation;
mod processed;
mod reload;
pub(crate) mod requests;
mod retry;
mod state;
#[cfg(test)]
mod tests;

use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

use actix::{Addr, Context};
use tokio::sync::oneshot;
use weir_spec::Spec;

use actor::{IngestRecords, Stop, SupervisorExit, SystemSupervisor};
pub(crate) use erase::EraseKey;
pub(crate) use processed::GetRequestCounts;
pub(crate) use reload::ReloadLock;
use requests::{Envelope, Request};
pub(crate) use retry::RetryRejectedRows;
use state::{Deployment, StartMode, SupervisorState};

use crate::actor_thread::{SYSTEM_STACK_BYTES, create_mailbox, run_on_arbiter};
use crate::compatibility::Compatibility;
use crate::connectors::ConnectorSet;
use crate::context::SystemContext;
use crate::error::{RequestError, SystemError};
use crate::ingest_log::PendingWrite;
use crate::{rejected_archive, trial};

/// Sends messages to a supervisor. A message that was sent is handled even if its future is
/// dropped.
#[derive(Clone)]
pub(crate) struct SupervisorAddress(Addr<SystemSupervisor>);

impl SupervisorAddress {
    /// Queues `request` immediately, and returns a future of its response.
    pub fn send_request<R: Request>(
        &self,
        system: &str,
        request: R,
    ) -> impl Future<Output = Result<R::Response, RequestError>> + use<R> {
        let (reply, response) = oneshot::channel();
        let span = tracing::debug_span!("request", system, kind = R::NAME);
        self.0.do_send(Envelope {
            request,
            reply,
            span,
        });
        async { response.await.map_err(|_| RequestError::system_stopped())? }
    }

    pub fn send_write(&self, write: PendingWrite) {
        self.0.do_send(IngestRecords(write));
    }

    /// Blocks until the supervisor has completed all earlier requests, and is suspended.
    pub fn lock_for_reload(&self, system: &str) -> Result<ReloadLock, SystemError> {
        let (lock, request) = ReloadLock::new();
        drop(self.send_request(system, request));
        lock.wait_until_acquired()?;
        Ok(lock)
    }
}

/// The thread of one system, which runs its supervisor, ingest log and checkpoint coordinator.
pub(crate) struct SystemThread {
    pub address: SupervisorAddress,
    thread: JoinHandle<Result<(), SystemError>>,
}

impl SystemThread {
    /// Starts a system, and blocks until it is running.
    ///
    /// If the system has run before and its cells fail now, it is left to retry, so that it does
    /// not keep other systems from starting.
    pub fn spawn(
        context: Arc<SystemContext>,
        spec: Spec,
        compatibility: Compatibility,
    ) -> Result<Self, SystemError> {
        let has_checkpoint = context.store.read_metadata()?.is_some();
        context.metrics.lock().status.rejected_files = rejected_archive::find_directory(&context);
        let (address, mailbox) = create_mailbox();
        let own_address = address.clone();
        let (started_sender, started) = mpsc::channel();
        let thread = spawn_system_thread(move || {
            let exit = run_on_arbiter(async move {
                let mut state =
                    create_state(context, Deployment::new(spec, compatibility), &own_address);
                if let Err(error) = start_first_pipeline(&mut state, has_checkpoint).await {
                    return Ok(SupervisorExit {
                        result: Err(error),
                        connectors: state.connectors,
                    });
                }
                let _ = started_sender.send(());
                let (exit_sender, exit) = oneshot::channel();
                let supervisor = SystemSupervisor::new(state, own_address, exit_sender);
                Context::with_receiver(mailbox)
                    .into_future(supervisor)
                    .await;
                exit.await.map_err(|_| SystemError::Stopped)
            });
            let SupervisorExit { result, connectors } = exit.map_err(SystemError::Thread)??;
            connectors.shut_down();
            result
        })?;
        let system = Self {
            address: SupervisorAddress(address),
            thread,
        };
        if started.recv().is_err() {
            return Err(system.join().err().unwrap_or(SystemError::Stopped));
        }
        Ok(system)
    }

    /// Makes the system take a last checkpoint and stop, after all earlier requests.
    pub fn request_stop(&self) {
        self.address.0.do_send(Stop);
    }

    /// Blocks until the system has stopped, and returns the result of its last checkpoint.
    pub fn join(self) -> Result<(), SystemError> {
        self.thread.join().map_err(|_| SystemError::Stopped)?
    }
}

/// Replays a system's log with `spec`, and takes a checkpoint. No connector is started.
pub(crate) fn checkpoint_log(context: Arc<SystemContext>, spec: Spec) -> Result<(), SystemError> {
    let thread = spawn_system_thread(move || {
        let (address, _) = create_mailbox();
        let replay = async move {
            let mut state = create_state(
                context,
                Deployment::new(spec, Compatibility::default()),
                &address,
            );
            state.start_pipeline(StartMode::ReplayOnly).await
        };
        run_on_arbiter(replay).map_err(SystemError::Thread)?
    })?;
    thread.join().map_err(|_| SystemError::Stopped)?
}

fn spawn_system_thread(
    run: impl FnOnce() -> Result<(), SystemError> + Send + 'static,
) -> Result<JoinHandle<Result<(), SystemError>>, SystemError> {
    let builder = std::thread::Builder::new().name("weir-system".into());
    builder
        .stack_size(SYSTEM_STACK_BYTES)
        .spawn(run)
        .map_err(SystemError::Thread)
}

fn create_state(
    context: Arc<SystemContext>,
    deployment: Deployment,
    address: &Addr<SystemSupervisor>,
) -> SupervisorState {
    let connectors = ConnectorSet::new(
        context.clone(),
        address.clone().recipient(),
        address.clone().recipient(),
    );
    SupervisorState::new(context, deployment, connectors)
}

async fn start_first_pipeline(
    state: &mut SupervisorState,
    has_checkpoint: bool,
) -> Result<(), SystemError> {
    let mut mode = StartMode::Load;
    // A system keeps its saved tables while their files are invalid.
    if has_checkpoint
        && let Err(error) = trial::check_tables(&state.context.daemon, &state.deployment.spec)
    {
        state.handle_failure(error);
        mode = StartMode::Restart;
    }
    let _lock = state.lock_leadership()?;
    match state.start_pipeline(mode).await {
        Err(error @ (SystemError::Cell { .. } | SystemError::Thread(_) | SystemError::Stopped))
            if has_checkpoint && !state.context.daemon.is_stopping() =>
        {
            state.handle_failure(error);
            Ok(())
        }
        result => result,
    }
}
