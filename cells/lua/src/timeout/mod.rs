//! Enforces the time limit of each record with a Lua debug hook.

mod signal;

use std::sync::Arc;
use std::time::{Duration, Instant};

use mlua::{HookTriggers, Lua, Table, VmState};
use parking_lot::Mutex;

use self::signal::{FALLBACK_HOOK_INTERVAL, TimeoutSignal};
use crate::cursor;

/// The chunk name of `lua/stream.lua`, which a timeout does not interrupt.
pub const UNINTERRUPTIBLE_CHUNK: &str = "=weir-stream";
/// The maximum time that is charged for one interval between two hook calls. A longer interval is
/// attributed to a stall of the host rather than to the script.
const MAX_CHARGED_INTERVAL: Duration = Duration::from_millis(250);

/// The error that interrupts a script.
#[derive(Debug, thiserror::Error)]
#[error("{location}the script exceeded its `timeout`")]
pub struct TimeoutError {
    /// `file:line: `, or empty if no function of the script is on the call stack.
    location: String,
}

/// Measures the time that is spent on the cursor's current row.
#[derive(Default)]
struct RowTimer {
    /// `None` while only built-in code runs.
    limit: Option<Duration>,
    row: i64,
    last_check: Option<Instant>,
    elapsed: Duration,
}

impl RowTimer {
    /// Charges the time since the last check to `row`, and returns whether it exceeds the limit.
    fn check_timeout(&mut self, row: i64) -> bool {
        let Some(limit) = self.limit else {
            return false;
        };
        if row != self.row {
            self.row = row;
            self.last_check = None;
            self.elapsed = Duration::ZERO;
        } else if let Some(last_check) = self.last_check.replace(Instant::now()) {
            self.elapsed += last_check.elapsed().min(MAX_CHARGED_INTERVAL);
        }
        self.elapsed > limit
    }
}

/// The timeout hook of one interpreter.
pub struct Watchdog {
    timer: Arc<Mutex<RowTimer>>,
    signal: TimeoutSignal,
    cursor: Table,
}

impl Watchdog {
    /// Installs the hook in `lua`. The time limit restarts whenever the row in `cursor` changes.
    pub fn install_hook(lua: &Lua, cursor: &Table) -> mlua::Result<Self> {
        let timer = Arc::new(Mutex::new(RowTimer::default()));
        let hook_timer = timer.clone();
        let hook_cursor = cursor.clone();
        let triggers = HookTriggers::new().every_nth_instruction(FALLBACK_HOOK_INTERVAL);
        lua.set_hook(triggers, move |lua, frame| {
            let row = hook_cursor.raw_get(cursor::ROW)?;
            if !hook_timer.lock().check_timeout(row) {
                TimeoutSignal::suspend_hook();
                return Ok(VmState::Continue);
            }
            if frame.source().source.as_deref() == Some(UNINTERRUPTIBLE_CHUNK) {
                // The record may already have been folded. The hook stays enabled, and interrupts
                // the next function that is called.
                return Ok(VmState::Continue);
            }
            hook_cursor.raw_set(cursor::IS_TIMED_OUT, true)?;
            let location = find_script_location(lua).unwrap_or_default();
            Err(mlua::Error::external(TimeoutError { location }))
        })?;
        Ok(Self {
            timer,
            signal: TimeoutSignal::new(lua),
            cursor: cursor.clone(),
        })
    }

    /// Runs `call`, in which each row of the cursor may take up to `limit`.
    pub fn run_with_timeout<T>(
        &self,
        lua: &Lua,
        limit: Duration,
        call: impl FnOnce() -> mlua::Result<T>,
    ) -> mlua::Result<T> {
        *self.timer.lock() = RowTimer {
            limit: Some(limit),
            ..RowTimer::default()
        };
        let result = self.signal.run_armed(lua, call);
        self.timer.lock().limit = None;
        if result.is_err() {
            // The error of `call` takes precedence over a failure to clear the flag.
            let _ = self.cursor.raw_set(cursor::IS_TIMED_OUT, false);
        }
        result
    }
}

/// Returns `file:line: ` for the innermost function of the script on the call stack.
fn find_script_location(lua: &Lua) -> Option<String> {
    let format_location = |frame: &mlua::debug::Debug<'_>| {
        let source = frame.source().source?;
        let file_name = source.strip_prefix('@')?;
        Some(format!("{file_name}:{}: ", frame.current_line()?))
    };
    let mut level = 0;
    loop {
        if let Some(location) = lua.inspect_stack(level, format_location)? {
            return Some(location);
        }
        level += 1;
    }
}
