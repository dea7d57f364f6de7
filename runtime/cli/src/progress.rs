//! The progress bar of a run.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use weir_engine::Monitor;

const REDRAW_INTERVAL: Duration = Duration::from_millis(100);

/// Draws a progress bar on standard error until dropped.
pub struct ProgressDisplay {
    stop_sender: Sender<()>,
    /// `None` if the thread could not be spawned.
    thread: Option<JoinHandle<()>>,
}

impl ProgressDisplay {
    pub fn start(monitor: Monitor) -> Self {
        let (stop_sender, stop_receiver) = mpsc::channel();
        let thread = thread::Builder::new()
            .name("weir-progress".into())
            .spawn(move || draw_until_stopped(&monitor, &stop_receiver))
            .ok();
        Self {
            stop_sender,
            thread,
        }
    }
}

impl Drop for ProgressDisplay {
    fn drop(&mut self) {
        let _ = self.stop_sender.send(());
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

fn draw_until_stopped(monitor: &Monitor, stop_receiver: &Receiver<()>) {
    let (_, total_bytes) = monitor.progress();
    let template = match total_bytes {
        Some(_) => "{bar:30} {percent:>3}%  {msg}  {bytes_per_sec}  {eta} left",
        None => "{spinner} {msg}  {bytes}",
    };
    let style =
        ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    let bar = ProgressBar::new(total_bytes.unwrap_or(0)).with_style(style);
    weir_connectors::before_terminal_output({
        let bar = bar.clone();
        move || bar.finish_and_clear()
    });
    while stop_receiver.recv_timeout(REDRAW_INTERVAL) == Err(RecvTimeoutError::Timeout)
        && !bar.is_finished()
    {
        let (bytes_read, _) = monitor.progress();
        bar.set_position(bytes_read);
        bar.set_message(format!(
            "{} records",
            HumanCount(monitor.report().records_in())
        ));
    }
    if !bar.is_finished() {
        bar.finish_and_clear();
    }
}
