//! Threads for actors whose handlers make blocking calls.

use std::io;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use actix::dev::channel::{self, AddressReceiver};
use actix::{Actor, Addr, Context};

/// The stack size of a thread that loads specs, since expressions and routes are recursive.
pub(crate) const SYSTEM_STACK_BYTES: usize = 16 << 20;

/// How long an idle thread of the blocking pool waits for another task.
const BLOCKING_THREAD_KEEP_ALIVE: Duration = Duration::from_secs(1);

/// Runs `future` on an actix arbiter on the current thread.
///
/// The runtime has no I/O driver, because each driver would hold four file descriptors.
pub(crate) fn run_on_arbiter<T>(future: impl Future<Output = T>) -> io::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .thread_name("weir-blocking")
        .thread_stack_size(SYSTEM_STACK_BYTES)
        .thread_keep_alive(BLOCKING_THREAD_KEEP_ALIVE)
        .build()?;
    Ok(actix::System::with_tokio_rt(|| runtime).block_on(future))
}

/// Blocks the current thread until `future` completes. The caller may be a task of some other
/// runtime, whose budget must not apply here.
pub(crate) fn block_on<T>(future: impl Future<Output = T>) -> T {
    pollster::block_on(tokio::task::coop::unconstrained(future))
}

/// Creates an unbounded mailbox for an actor that has not started yet.
pub(crate) fn create_mailbox<A: Actor>() -> (Addr<A>, AddressReceiver<A>) {
    let (sender, receiver) = channel::channel(0);
    (Addr::new(sender), receiver)
}

/// A detached thread that runs one actor, and exits after the actor has stopped and been dropped.
pub(crate) struct ActorThread {
    /// Disconnects when the thread exits.
    exit: mpsc::Receiver<()>,
}

impl ActorThread {
    /// Starts the thread `name`, which calls `create_actor` and then serves `mailbox`.
    pub fn spawn<A: Actor<Context = Context<A>>>(
        name: &str,
        mailbox: AddressReceiver<A>,
        create_actor: impl FnOnce() -> A + Send + 'static,
    ) -> io::Result<Self> {
        let (exit_guard, exit) = mpsc::channel();
        std::thread::Builder::new()
            .name(name.into())
            .spawn(move || {
                let _exit_guard = exit_guard;
                let actor = Context::with_receiver(mailbox).into_future(create_actor());
                if let Err(error) = run_on_arbiter(actor) {
                    tracing::error!("cannot start an actor: {error}");
                }
            })?;
        Ok(Self { exit })
    }

    /// Waits for at most `timeout`, and returns whether the thread has exited.
    pub fn wait_for_exit(&self, timeout: Duration) -> bool {
        self.exit.recv_timeout(timeout) != Err(RecvTimeoutError::Timeout)
    }
}
