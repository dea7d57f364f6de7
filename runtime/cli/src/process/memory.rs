//! Monitors the memory use of the process, so that Weir can report an exceeded budget before the
//! kernel's OOM killer ends the process without a message.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use bytesize::ByteSize;
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};
use weir_core::state::MemoryPool;

/// The next sample is taken before memory that grows at this rate could exceed the budget.
const MAX_GROWTH_BYTES_PER_SECOND: f64 = 8e9;
const MIN_SAMPLE_INTERVAL: Duration = Duration::from_millis(10);
const MAX_SAMPLE_INTERVAL: Duration = Duration::from_secs(1);
const OVER_BUDGET_SAMPLE_INTERVAL: Duration = Duration::from_millis(250);
/// Short runs finish within this delay, and so avoid the cost of sampling.
const INITIAL_DELAY: Duration = Duration::from_millis(20);

#[derive(Clone, Copy)]
pub enum MemoryStatus {
    WithinBudget,
    /// The process uses more than this budget.
    OverBudget(ByteSize),
}

/// Calls `on_change` whenever memory use crosses the budget, in either direction.
///
/// With no `budget_bytes`, the budget is 3/4 of the available memory. The remainder is for
/// releases, checkpoints and other programs. `pool` receives that budget once it is known.
pub fn spawn_memory_monitor(
    budget_bytes: Option<u64>,
    pool: Arc<MemoryPool>,
    on_change: impl Fn(MemoryStatus) + Send + 'static,
) {
    let thread = thread::Builder::new().name("weir-memory".into());
    if let Err(error) = thread.spawn(move || monitor_memory(budget_bytes, &pool, on_change)) {
        tracing::warn!(%error, "cannot start the memory monitor");
    }
}

fn monitor_memory(budget_bytes: Option<u64>, pool: &MemoryPool, on_change: impl Fn(MemoryStatus)) {
    thread::sleep(INITIAL_DELAY);
    let Some(mut sampler) = MemorySampler::new(budget_bytes) else {
        return;
    };
    let mut was_over_budget = false;
    while let Some(mut sample) = sampler.take_sample() {
        pool.set_budget(usize::try_from(sample.budget_bytes).unwrap_or(usize::MAX));
        // Freed memory is returned early enough that the peak stays within the budget.
        if sample.used_bytes > sample.budget_bytes / 8 * 7 {
            trim_allocator();
            if let Some(trimmed) = sampler.take_sample() {
                sample.used_bytes = trimmed.used_bytes;
            }
        }
        let is_over_budget = sample.used_bytes > sample.budget_bytes;
        if is_over_budget != was_over_budget {
            was_over_budget = is_over_budget;
            on_change(if is_over_budget {
                MemoryStatus::OverBudget(ByteSize(sample.budget_bytes))
            } else {
                MemoryStatus::WithinBudget
            });
        }
        thread::sleep(sample.get_next_interval());
    }
}

struct MemorySample {
    used_bytes: u64,
    budget_bytes: u64,
}

impl MemorySample {
    fn get_next_interval(&self) -> Duration {
        match self.budget_bytes.checked_sub(self.used_bytes) {
            Some(free_bytes) => {
                Duration::from_secs_f64(free_bytes as f64 / MAX_GROWTH_BYTES_PER_SECOND)
                    .clamp(MIN_SAMPLE_INTERVAL, MAX_SAMPLE_INTERVAL)
            }
            None => OVER_BUDGET_SAMPLE_INTERVAL,
        }
    }
}

struct MemorySampler {
    system: System,
    pid: Pid,
    configured_budget: Option<u64>,
    /// The memory size of the machine or container. The first sample reads it.
    physical_limit: Option<u64>,
}

impl MemorySampler {
    fn new(configured_budget: Option<u64>) -> Option<Self> {
        let mut system = System::new().ok()?;
        system.refresh_memory();
        Some(Self {
            system,
            pid: Pid::from_u32(std::process::id()),
            configured_budget,
            physical_limit: None,
        })
    }

    fn take_sample(&mut self) -> Option<MemorySample> {
        let refresh_kind = ProcessRefreshKind::nothing().without_tasks().with_memory();
        self.system.refresh_processes_specifics(
            ProcessesToUpdate::Some(&[self.pid]),
            false,
            refresh_kind,
        );
        let process = self.system.process(self.pid)?;
        let physical_limit = *self.physical_limit.get_or_insert_with(|| {
            let container_bytes = process
                .cgroup_limits()
                .map_or(0, |limits| limits.total_memory);
            let limit = select_memory_limit(self.system.total_memory(), container_bytes);
            if limit.is_none() && self.configured_budget.is_none() {
                tracing::warn!(
                    "cannot read the memory size from /proc/meminfo; set `memory_budget`"
                );
            }
            limit.unwrap_or(u64::MAX)
        });
        // Threads reserve address space that they never use, which counts against `RLIMIT_AS`.
        let used_bytes = process.memory();
        let reserved_bytes = process.virtual_memory().saturating_sub(used_bytes);
        let address_limit = get_address_space_limit();
        let usable_addresses = address_limit
            .saturating_sub(reserved_bytes)
            .max(address_limit / 4);
        let default_budget = physical_limit.min(usable_addresses) / 4 * 3;
        Some(MemorySample {
            used_bytes,
            budget_bytes: self.configured_budget.unwrap_or(default_budget),
        })
    }
}

/// Returns the limit that `ulimit -v` sets, in bytes.
#[allow(unsafe_code)]
fn get_address_space_limit() -> u64 {
    let mut limit = libc::rlimit {
        rlim_cur: libc::RLIM_INFINITY,
        rlim_max: libc::RLIM_INFINITY,
    };
    // SAFETY: `getrlimit` writes only to `limit`.
    unsafe { libc::getrlimit(libc::RLIMIT_AS, &raw mut limit) };
    limit.rlim_cur
}

/// Returns the allocator's free memory to the kernel.
fn trim_allocator() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    #[allow(unsafe_code)]
    // SAFETY: `malloc_trim` takes no pointers, and locks each arena that it trims.
    unsafe {
        libc::malloc_trim(0)
    };
}

/// Returns the smaller of the two sizes. `sysinfo` reports an unreadable size as 0, which is
/// ignored.
fn select_memory_limit(machine_bytes: u64, container_bytes: u64) -> Option<u64> {
    [machine_bytes, container_bytes]
        .into_iter()
        .filter(|&bytes| bytes > 0)
        .min()
}

#[cfg(test)]
mod tests {
    use super::select_memory_limit;

    #[test]
    fn unreadable_memory_size_is_not_a_limit() {
        assert_eq!(select_memory_limit(0, 0), None);
        assert_eq!(select_memory_limit(0, 3), Some(3));
        assert_eq!(select_memory_limit(8, 0), Some(8));
        assert_eq!(select_memory_limit(8, 3), Some(3));
    }
}
