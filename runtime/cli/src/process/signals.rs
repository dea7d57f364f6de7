//! Handles SIGINT and SIGTERM.

use std::io;

use tokio::signal::unix::{SignalKind, signal};

/// Calls `shut_down` on the first SIGINT or SIGTERM. A later SIGINT exits the process. If the
/// handlers cannot be installed, both signals keep their default action.
pub fn on_shutdown_signal(shut_down: impl FnOnce() + Send + 'static) {
    if let Err(error) = spawn_signal_thread(shut_down) {
        tracing::warn!(%error, "cannot install the signal handlers");
    }
}

fn spawn_signal_thread(shut_down: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_io()
        .build()?;
    let guard = runtime.enter();
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    drop(guard);
    let wait_for_signals = move || {
        runtime.block_on(async {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
        });
        shut_down();
        // Service managers may repeat SIGTERM, so only a second Ctrl-C forces an exit.
        runtime.block_on(interrupt.recv());
        std::process::exit(1);
    };
    std::thread::Builder::new()
        .name("weir-signals".into())
        .spawn(wait_for_signals)?;
    Ok(())
}
