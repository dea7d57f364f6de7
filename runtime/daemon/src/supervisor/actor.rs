//! The [`SystemSupervisor`] actor, whose mailbox defines the order of all events of one system.

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::{Duration, Instant};

use actix::{
    Actor, ActorContext, ActorFutureExt, Addr, AsyncContext, Context, Handler, Message,
    SpawnHandle, WrapFuture,
};
use tokio::sync::oneshot;

use super::election::LeaderElection;
use super::maintenance::{get_idle_timeout, run_maintenance, stop_idle_workers, try_suspend};
use super::operation::Operation;
use super::requests::{Envelope, Request};
use super::state::{Readiness, SupervisorState};
use crate::connectors::ConnectorSet;
use crate::error::SystemError;
use crate::idle_monitor::IdleRegistration;
use crate::ingest_log::{PendingWrite, WriteQueue};
use crate::sink::RejectedRowsStored;
use crate::source::SubmitSourceBatch;

/// A system is suspended after this long without a request.
const SUSPENSION_DELAY: Duration = Duration::from_secs(1);

/// Adds a request with records to the next group commit.
pub(super) struct IngestRecords(pub PendingWrite);

impl Message for IngestRecords {
    type Result = ();
}

/// Takes a last checkpoint, and stops the actor. Later messages are dropped.
pub(super) struct Stop;

impl Message for Stop {
    type Result = ();
}

/// Makes a suspended system run its maintenance.
struct Wake;

impl Message for Wake {
    type Result = ();
}

/// What remains of a supervisor that has stopped.
pub(super) struct SupervisorExit {
    /// The result of the start or of the last checkpoint.
    pub result: Result<(), SystemError>,
    pub connectors: ConnectorSet,
}

/// The state that moves into the future of the current step.
struct ExclusiveState {
    state: SupervisorState,
    election: LeaderElection,
}

/// One use of the [`ExclusiveState`].
enum Step {
    GroupCommit,
    Operation(Box<dyn Operation>),
    IdleTimeout,
    Stop,
}

impl Step {
    fn needs_fence(&self) -> bool {
        match self {
            Self::Operation(operation) => operation.needs_fence(),
            Self::Stop => true,
            Self::GroupCommit | Self::IdleTimeout => false,
        }
    }
}

struct QueuedStep {
    step: Step,
    /// The position of the first write that arrived after the step.
    write_position: u64,
}

/// The actor that keeps one system running.
///
/// Its handlers only queue their messages, and it runs one step at a time, in their order. While a
/// step waits for the cells or the store, the pipeline may take writes from the queue, and defer
/// them.
pub(super) struct SystemSupervisor {
    /// `None` while a step is running.
    exclusive: Option<Box<ExclusiveState>>,
    writes: Rc<WriteQueue>,
    steps: VecDeque<QueuedStep>,
    idle_timer: Option<SpawnHandle>,
    /// Present instead of `idle_timer` while the system is suspended.
    suspension: Option<IdleRegistration>,
    last_request_time: Instant,
    /// Keeps the actor alive until [`Stop`].
    _address: Addr<Self>,
    exit: Option<oneshot::Sender<SupervisorExit>>,
}

impl Actor for SystemSupervisor {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        self.start_next_step(context);
    }
}

impl SystemSupervisor {
    pub fn new(
        state: SupervisorState,
        address: Addr<Self>,
        exit: oneshot::Sender<SupervisorExit>,
    ) -> Self {
        Self {
            writes: state.writes.clone(),
            exclusive: Some(Box::new(ExclusiveState {
                state,
                election: LeaderElection::new(),
            })),
            steps: VecDeque::new(),
            idle_timer: None,
            suspension: None,
            last_request_time: Instant::now(),
            _address: address,
            exit: Some(exit),
        }
    }

    fn queue_step(&mut self, step: Step, context: &mut Context<Self>) {
        if step.needs_fence() {
            self.writes.push_fence();
        }
        self.steps.push_back(QueuedStep {
            step,
            write_position: self.writes.get_end_position(),
        });
        self.start_next_step(context);
    }

    fn take_next_step(&mut self) -> Option<Step> {
        let writes = &self.writes;
        let is_due = |queued: &mut QueuedStep| !writes.has_writes_before(queued.write_position);
        match self.steps.pop_front_if(is_due) {
            Some(queued) => Some(queued.step),
            None => writes.has_write().then_some(Step::GroupCommit),
        }
    }

    /// Unless a step is running, records a heartbeat, and starts the next step or the idle timer.
    fn start_next_step(&mut self, context: &mut Context<Self>) {
        let Some(mut exclusive) = self.exclusive.take() else {
            return;
        };
        exclusive.state.context.metrics.lock().last_heartbeat = Instant::now();
        if let Some(timer) = self.idle_timer.take() {
            context.cancel_future(timer);
        }
        if let Some(suspension) = self.suspension.take()
            && let Some(last_check) = suspension.get_last_check()
            && let Some(pipeline) = &mut exclusive.state.pipeline
        {
            pipeline.resume_at(last_check);
        }
        match self.take_next_step() {
            Some(Step::Stop) => self.stop_system(*exclusive, context),
            Some(step) => self.run_step(step, exclusive, context),
            None => {
                self.wait_for_message(&exclusive.state, context);
                self.exclusive = Some(exclusive);
            }
        }
    }

    /// Suspends the system, or else starts the idle timer.
    fn wait_for_message(&mut self, state: &SupervisorState, context: &mut Context<Self>) {
        if self.last_request_time.elapsed() >= SUSPENSION_DELAY {
            let address = context.address();
            self.suspension = try_suspend(state, move || address.do_send(Wake));
        }
        if self.suspension.is_none() {
            let timer = context.run_later(get_idle_timeout(state), |actor, context| {
                actor.idle_timer = None;
                actor.queue_step(Step::IdleTimeout, context);
            });
            self.idle_timer = Some(timer);
        }
    }

    /// Runs `step`, and then maintenance.
    fn run_step(
        &mut self,
        step: Step,
        mut exclusive: Box<ExclusiveState>,
        context: &mut Context<Self>,
    ) {
        if !matches!(step, Step::IdleTimeout) {
            self.last_request_time = Instant::now();
        }
        let future = async move {
            let ExclusiveState { state, election } = &mut *exclusive;
            let has_fence = step.needs_fence();
            match step {
                Step::GroupCommit => state.ingest_writes().await,
                Step::Operation(operation) => operation.run_on(state).await,
                Step::IdleTimeout => stop_idle_workers(state),
                Step::Stop => {}
            }
            if has_fence {
                state.writes.pop_fence();
            }
            run_maintenance(state, election).await;
            exclusive
        };
        context.spawn(future.into_actor(self).map(|exclusive, actor, context| {
            actor.exclusive = Some(exclusive);
            actor.start_next_step(context);
        }));
    }

    fn stop_system(&mut self, exclusive: ExclusiveState, context: &mut Context<Self>) {
        let ExclusiveState {
            mut state,
            mut election,
        } = exclusive;
        let future = async move {
            let result = take_last_checkpoint(&mut state, &mut election).await;
            SupervisorExit {
                result,
                connectors: state.connectors,
            }
        };
        context.wait(future.into_actor(self).map(|exit, actor, context| {
            if let Some(sender) = actor.exit.take() {
                let _ = sender.send(exit);
            }
            context.stop();
        }));
    }
}

impl Handler<IngestRecords> for SystemSupervisor {
    type Result = ();

    fn handle(&mut self, IngestRecords(write): IngestRecords, context: &mut Context<Self>) {
        self.writes.push_write(write);
        self.start_next_step(context);
    }
}

impl<R: Request> Handler<Envelope<R>> for SystemSupervisor {
    type Result = ();

    fn handle(&mut self, envelope: Envelope<R>, context: &mut Context<Self>) {
        self.queue_step(Step::Operation(Box::new(envelope)), context);
    }
}

impl Handler<SubmitSourceBatch> for SystemSupervisor {
    type Result = ();

    fn handle(&mut self, message: SubmitSourceBatch, context: &mut Context<Self>) {
        self.queue_step(Step::Operation(Box::new(message)), context);
    }
}

impl Handler<RejectedRowsStored> for SystemSupervisor {
    type Result = ();

    fn handle(&mut self, message: RejectedRowsStored, context: &mut Context<Self>) {
        self.queue_step(Step::Operation(Box::new(message)), context);
    }
}

impl Handler<Wake> for SystemSupervisor {
    type Result = ();

    fn handle(&mut self, _: Wake, context: &mut Context<Self>) {
        self.queue_step(Step::IdleTimeout, context);
    }
}

impl Handler<Stop> for SystemSupervisor {
    type Result = ();

    fn handle(&mut self, _: Stop, context: &mut Context<Self>) {
        self.queue_step(Step::Stop, context);
    }
}

/// Takes a checkpoint if this daemon leads. A system that is down has all that it acknowledged in
/// its log.
async fn take_last_checkpoint(
    state: &mut SupervisorState,
    election: &mut LeaderElection,
) -> Result<(), SystemError> {
    let Ok(Some(_guard)) = election.try_lead(state) else {
        return Ok(());
    };
    let Ok(pipeline) = state.prepare_pipeline(Readiness::Drained).await else {
        return Ok(());
    };
    let result = pipeline.take_checkpoint().await;
    result.map_err(|error| error.redact(&pipeline.schema.name, &pipeline.schema.secrets))
}
