//! Runs an interpreter's hook periodically, with no overhead between the calls.
//!
//! While a hook is enabled, every Lua instruction takes a slow path. So the hook is disabled, and a
//! timer on the thread's CPU time enables it from a signal handler, as the standalone `lua` program
//! does to interrupt a script. If no such timer is available, the hook stays enabled.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::sync::atomic::{Ordering::SeqCst, compiler_fence};

use mlua::{Lua, ffi};

/// The number of instructions between hook calls if there is no timer.
pub const FALLBACK_HOOK_INTERVAL: u32 = 2000;
/// The hook interval that disables the hook.
const DISABLED: u32 = 0;

/// The target of the timer signal: one interpreter and its hook.
#[derive(Clone, Copy)]
pub struct TimeoutSignal {
    /// The `lua_State` pointer, as an integer so that the interpreter can move between threads.
    state_address: usize,
    hook: Option<ffi::lua_Hook>,
}

thread_local! {
    /// The interpreter that this thread is running with a timeout.
    static ARMED: Cell<Option<TimeoutSignal>> = const { Cell::new(None) };
}

/// Sets [`ARMED`] and returns its previous value. The fences order the write with respect to the
/// signal handler.
fn replace_armed(signal: Option<TimeoutSignal>) -> Option<TimeoutSignal> {
    compiler_fence(SeqCst);
    let previous = ARMED.replace(signal);
    compiler_fence(SeqCst);
    previous
}

/// Returns the hook interval that applies between two timer signals.
fn get_idle_interval() -> u32 {
    if timer::ensure_started() {
        DISABLED
    } else {
        FALLBACK_HOOK_INTERVAL
    }
}

/// Restores the previous value of [`ARMED`] when dropped.
struct DisarmGuard {
    previous: Option<TimeoutSignal>,
}

impl Drop for DisarmGuard {
    fn drop(&mut self) {
        // The hook must not stay enabled for calls that have no timeout.
        if let Some(signal) = replace_armed(self.previous) {
            signal.set_hook_interval(DISABLED);
        }
    }
}

impl TimeoutSignal {
    /// Captures the hook that is currently installed in `lua`.
    pub fn new(lua: &Lua) -> Self {
        lua.exec_raw_lua(|raw| Self {
            state_address: raw.state() as usize,
            // SAFETY: the state is alive and locked, and is only read.
            hook: unsafe { ffi::lua_gethook(raw.state()) },
        })
    }

    /// Runs `call` while the timer signal targets `lua`, which must be the argument of
    /// [`Self::new`].
    pub fn run_armed<T>(self, lua: &Lua, call: impl FnOnce() -> T) -> T {
        lua.exec_raw_lua(|raw| {
            assert_eq!(raw.state() as usize, self.state_address);
            let _guard = DisarmGuard {
                previous: replace_armed(Some(self)),
            };
            self.set_hook_interval(get_idle_interval());
            call()
        })
    }

    /// Disables the hook of the running interpreter until the next timer signal.
    pub fn suspend_hook() {
        let armed = replace_armed(None);
        if let Some(signal) = armed {
            signal.set_hook_interval(get_idle_interval());
        }
        replace_armed(armed);
    }

    /// Makes Lua call the hook every `instruction_count` instructions, or never for [`DISABLED`].
    fn set_hook_interval(self, instruction_count: u32) {
        let mask = if instruction_count == DISABLED {
            0
        } else {
            ffi::LUA_MASKCOUNT
        };
        let state = self.state_address as *mut ffi::lua_State;
        // SAFETY: this is only called within `run_armed`, whose thread holds the lock of this live
        // state. Lua allows the call at any point of a script, including from a signal handler.
        unsafe { ffi::lua_sethook(state, self.hook, mask, instruction_count as i32) }
    }
}

#[cfg(not(target_os = "linux"))]
mod timer {
    pub fn ensure_started() -> bool {
        false
    }
}

#[cfg(target_os = "linux")]
mod timer {
    use std::mem::zeroed;
    use std::ptr::null_mut;

    /// 10 ms of the thread's CPU time.
    const INTERVAL: libc::timespec = libc::timespec {
        tv_sec: 0,
        tv_nsec: 10_000_000,
    };

    struct Timer(libc::timer_t);

    /// Makes the running interpreter call its hook at the next instruction.
    extern "C" fn handle_signal(_: i32) {
        if let Some(signal) = super::ARMED.get() {
            signal.set_hook_interval(1);
        }
    }

    /// Starts a timer that sends `SIGURG` to the current thread.
    fn start_timer() -> Option<Timer> {
        let schedule = libc::itimerspec {
            it_interval: INTERVAL,
            it_value: INTERVAL,
        };
        // SAFETY: these C structs are valid when zeroed, each pointer refers to a local, and
        // `handle_signal` only reads a thread-local that needs no initialization. `SIGURG` is
        // ignored by default, so it cannot terminate the process.
        unsafe {
            let mut action: libc::sigaction = zeroed();
            action.sa_sigaction = handle_signal as extern "C" fn(i32) as usize;
            action.sa_flags = libc::SA_RESTART;
            let mut event: libc::sigevent = zeroed();
            event.sigev_notify = libc::SIGEV_THREAD_ID;
            event.sigev_signo = libc::SIGURG;
            event.sigev_notify_thread_id = libc::gettid();
            let mut id = null_mut();
            let is_created = libc::sigaddset(&mut action.sa_mask, libc::SIGURG) == 0
                && libc::sigaction(libc::SIGURG, &action, null_mut()) == 0
                && libc::pthread_sigmask(libc::SIG_UNBLOCK, &action.sa_mask, null_mut()) == 0
                && libc::timer_create(libc::CLOCK_THREAD_CPUTIME_ID, &mut event, &mut id) == 0;
            if !is_created {
                return None;
            }
            let timer = Timer(id);
            let is_started = libc::timer_settime(id, 0, &schedule, null_mut()) == 0;
            is_started.then_some(timer)
        }
    }

    impl Drop for Timer {
        fn drop(&mut self) {
            // SAFETY: the timer exists, and `self` is its only owner.
            unsafe { libc::timer_delete(self.0) };
        }
    }

    /// Starts the current thread's timer at the first call. Returns whether the timer is running.
    pub fn ensure_started() -> bool {
        thread_local!(static TIMER: Option<Timer> = start_timer());
        TIMER.with(Option::is_some)
    }
}
