//! The threads that run the tasks of a system. They exit while the system is suspended.

use std::collections::HashMap;
use std::io;
use std::sync::mpsc;

use actix::{Actor, Addr, Arbiter, ArbiterHandle};

use crate::actor::{CellActor, TakeTask};
use crate::channel::Channel;
use crate::error::RunError;
use crate::task::Task;

/// Each stateful cell and each sink has its own thread, up to this many. All other tasks only
/// forward envelopes, and share one thread.
const MAX_ACTOR_THREADS: usize = 64;

/// A task, or the address of its actor.
pub(crate) struct ScheduledTask<T> {
    /// The index of the task's first cell.
    pub index: usize,
    pub needs_own_thread: bool,
    pub task: T,
}

impl<T> ScheduledTask<T> {
    fn try_map<U>(self, convert: impl FnOnce(T) -> Option<U>) -> Option<ScheduledTask<U>> {
        Some(ScheduledTask {
            index: self.index,
            needs_own_thread: self.needs_own_thread,
            task: convert(self.task)?,
        })
    }
}

/// Runs each task in an actor.
pub(crate) struct Executor {
    /// The tasks without an actor. Each one follows those that it sends to.
    suspended_tasks: Vec<ScheduledTask<Box<Task>>>,
    /// The running tasks, in the same order.
    actors: Vec<ScheduledTask<Addr<CellActor>>>,
    actor_system: Option<actix::System>,
    /// The number of threads apart from the shared one.
    arbiter_count: usize,
}

impl Executor {
    /// Creates a suspended executor. Each of `tasks` must follow those that it sends to.
    pub fn new(tasks: Vec<ScheduledTask<Box<Task>>>, is_serving: bool) -> Self {
        let arbiter_count = match tasks.iter().filter(|task| task.needs_own_thread).count() {
            // A daemon may have many systems, and a single cell can share the forwarding thread.
            1 if is_serving => 0,
            thread_count => thread_count.min(MAX_ACTOR_THREADS),
        };
        Self {
            suspended_tasks: tasks,
            actors: Vec::new(),
            actor_system: None,
            arbiter_count,
        }
    }

    /// Unless the tasks are running, starts their actors, and connects `source_channels` to them.
    pub fn resume<'a>(
        &mut self,
        source_channels: impl Iterator<Item = &'a mut Channel>,
    ) -> Result<(), RunError> {
        if self.suspended_tasks.is_empty() {
            return Ok(());
        }
        let (actor_system, arbiters) = start_threads(self.arbiter_count)?;
        let mut arbiters = arbiters.iter().cycle();
        let mut recipients = HashMap::new();
        for mut scheduled in std::mem::take(&mut self.suspended_tasks) {
            for slot in &mut scheduled.task.slots {
                for channel in &mut slot.channels {
                    channel.connect(&recipients);
                }
            }
            let own_arbiter = scheduled.needs_own_thread.then(|| arbiters.next());
            let arbiter = own_arbiter.flatten().unwrap_or(actor_system.arbiter());
            let index = scheduled.index;
            self.actors.extend(scheduled.try_map(|task| {
                let address =
                    CellActor::start_in_arbiter(arbiter, |context| CellActor::new(task, context));
                recipients.insert(index, address.clone().recipient());
                Some(address)
            }));
        }
        for channel in source_channels {
            channel.connect(&recipients);
        }
        self.actor_system = Some(actor_system);
        Ok(())
    }

    /// Waits until the tasks have processed their input, and stops their threads. No epoch may
    /// start meanwhile.
    pub fn suspend(&mut self) {
        let take_task = |address: Addr<CellActor>| {
            let response = tokio::task::coop::unconstrained(address.send(TakeTask));
            pollster::block_on(response).ok().flatten()
        };
        // Senders stop first, so that no envelope follows `TakeTask` in a mailbox.
        while let Some(actor) = self.actors.pop() {
            self.suspended_tasks.splice(..0, actor.try_map(take_task));
        }
        if let Some(actor_system) = self.actor_system.take() {
            actor_system.stop();
        }
    }

    /// Drops the tasks, without waiting for those that are running.
    pub fn stop(&mut self) {
        self.suspended_tasks.clear();
        if let Some(actor_system) = self.actor_system.take() {
            actor_system.stop();
        }
    }
}

/// Creates a runtime without an I/O driver. Actors do not use one, and each would hold four file
/// descriptors.
fn create_runtime() -> io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().build()
}

/// Starts an actix system on a new thread, and `arbiter_count` more threads for actors.
fn start_threads(arbiter_count: usize) -> Result<(actix::System, Vec<ArbiterHandle>), RunError> {
    let (sender, receiver) = mpsc::channel();
    let run_system = move || {
        let runtime = create_runtime()?;
        let runner = actix::System::with_tokio_rt(|| runtime);
        let arbiters: io::Result<Vec<_>> = (0..arbiter_count)
            .map(|_| Ok(Arbiter::try_with_tokio_rt(create_runtime)?.handle()))
            .collect();
        if arbiters.is_err() {
            actix::System::current().stop();
        }
        let _ = sender.send(arbiters.map(|arbiters| (actix::System::current(), arbiters)));
        runner.run()
    };
    std::thread::Builder::new()
        .name("weir-actors".into())
        .spawn(run_system)
        .map_err(|error| RunError::Thread(error.to_string()))?;
    let started = receiver
        .recv()
        .map_err(|error| RunError::Thread(error.to_string()))?;
    started.map_err(|error| RunError::Thread(error.to_string()))
}
