//! Watches the clocks, the budgets and the store on behalf of all idle systems, whose own threads
//! then need no timeout.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::context::SystemContext;
use crate::watchdog::ClockReadings;

/// It must be much shorter than a pause that counts as downtime.
pub(crate) const IDLE_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// A system that has no work until a request arrives, or until the monitor wakes it.
pub(crate) struct IdleSystem {
    pub context: Arc<SystemContext>,
    /// The last moment up to which the system is known to have had no downtime.
    pub last_check: ClockReadings,
    /// The clock time from which the system needs its own timeouts again.
    pub wake_time: i64,
    /// Whether exceeding a budget would change the system's condition.
    pub is_live: bool,
    /// Makes the supervisor run its maintenance. `None` once it has been called.
    pub wake: Option<Box<dyn FnOnce() + Send>>,
}

impl IdleSystem {
    fn check(&mut self, is_store_available: bool) {
        if self.wake.is_none() {
            return;
        }
        let now = ClockReadings::read(self.context.settings());
        let needs_maintenance = !is_store_available
            || now.follows_downtime(self.last_check)
            || now.time >= self.wake_time
            || (self.is_live && self.context.find_exceeded_budget().is_some());
        if let Some(wake) = self.wake.take_if(|_| needs_maintenance) {
            return wake();
        }
        self.last_check = ClockReadings {
            time: now.time.max(self.last_check.time),
            ..now
        };
        self.context.metrics.lock().last_heartbeat = Instant::now();
    }
}

#[derive(Default)]
struct MonitorState {
    /// By name.
    systems: HashMap<String, IdleSystem>,
    is_thread_running: bool,
}

/// Checks the idle systems of a daemon on one thread, which exits when there are none.
#[derive(Clone, Default)]
pub(crate) struct IdleMonitor(Arc<Mutex<MonitorState>>);

impl IdleMonitor {
    /// Watches `system` until the result is dropped.
    pub fn register(&self, system: IdleSystem) -> io::Result<IdleRegistration> {
        let mut state = self.0.lock();
        if !state.is_thread_running {
            let monitor = self.clone();
            std::thread::Builder::new()
                .name("weir-idle".into())
                .spawn(move || monitor.check_periodically())?;
            state.is_thread_running = true;
        }
        let name = system.context.name.clone();
        state.systems.insert(name.clone(), system);
        Ok(IdleRegistration {
            monitor: self.clone(),
            name,
        })
    }

    fn check_periodically(&self) {
        loop {
            std::thread::sleep(IDLE_CHECK_INTERVAL);
            let is_store_available = self.check_remote_store();
            let mut state = self.0.lock();
            if state.systems.is_empty() {
                state.is_thread_running = false;
                return;
            }
            for system in state.systems.values_mut() {
                system.check(is_store_available);
            }
        }
    }

    /// Returns false if the store is a server that cannot be used. No lock is held meanwhile.
    fn check_remote_store(&self) -> bool {
        let state = self.0.lock();
        let daemon = state
            .systems
            .values()
            .next()
            .map(|system| &system.context.daemon);
        let remote_store = daemon
            .filter(|daemon| daemon.settings.store.is_some())
            .map(|daemon| daemon.store.clone());
        drop(state);
        remote_store.is_none_or(|store| store.check_connection().is_ok())
    }
}

/// Keeps one system in its [`IdleMonitor`].
pub(crate) struct IdleRegistration {
    monitor: IdleMonitor,
    name: String,
}

impl IdleRegistration {
    /// Returns [`IdleSystem::last_check`].
    pub fn get_last_check(&self) -> Option<ClockReadings> {
        Some(self.monitor.0.lock().systems.get(&self.name)?.last_check)
    }
}

impl Drop for IdleRegistration {
    fn drop(&mut self) {
        self.monitor.0.lock().systems.remove(&self.name);
    }
}
