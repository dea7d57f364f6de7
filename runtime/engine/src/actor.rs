//! The actor that runs a [`Task`].

use actix::{
    Actor, ActorContext, ActorFutureExt, Addr, AsyncContext, Context, Handler, Message, WrapFuture,
};

use crate::channel::Envelope;
use crate::task::Task;

/// Passes each envelope to its task. It handles no other envelope while the task waits for
/// downstream capacity.
pub(crate) struct CellActor {
    /// `None` while an envelope is being processed.
    task: Option<Box<Task>>,
    /// Actix stops an actor when its last address is dropped, even if a message is still queued.
    _own_address: Addr<Self>,
}

impl CellActor {
    pub fn new(task: Box<Task>, context: &Context<Self>) -> Self {
        Self {
            task: Some(task),
            _own_address: context.address(),
        }
    }
}

impl Actor for CellActor {
    type Context = Context<Self>;
}

impl Handler<Envelope> for CellActor {
    type Result = ();

    fn handle(&mut self, envelope: Envelope, context: &mut Context<Self>) {
        let Some(mut task) = self.task.take() else {
            return;
        };
        let processing = async move { task.receive_envelope(envelope).await.then_some(task) };
        context.wait(
            processing
                .into_actor(self)
                .map(|task, actor, context| match task {
                    Some(task) => actor.task = Some(task),
                    None => context.stop(),
                }),
        );
    }
}

/// Stops an actor after its queued envelopes, and returns its task unless that has failed.
pub(crate) struct TakeTask;

impl Message for TakeTask {
    type Result = Option<Box<Task>>;
}

impl Handler<TakeTask> for CellActor {
    type Result = Option<Box<Task>>;

    fn handle(&mut self, _: TakeTask, context: &mut Context<Self>) -> Self::Result {
        context.stop();
        self.task.take()
    }
}
