//! The services that all actors of one system use.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytesize::ByteSize;
use parking_lot::RwLock;
use weir_core::Registry;
use weir_spec::Plan;
use weir_store::{RowQueue, Store, StoreError, SystemStore};

use crate::disk_budget::DiskBudget;
use crate::idle_monitor::IdleMonitor;
use crate::metrics::SystemMetrics;
use crate::schema::SystemSchema;
use crate::settings::{Budgets, Settings};
use crate::status::SystemStatus;
use crate::subscription::Subscribers;

/// The configuration that all systems of a daemon share.
pub(crate) struct DaemonContext {
    pub settings: Settings,
    pub registry: Registry,
    pub store: Store,
    pub is_stopping: AtomicBool,
    pub idle_monitor: IdleMonitor,
    disk: DiskBudget,
}

impl DaemonContext {
    pub fn new(settings: Settings, registry: Registry, store: Store) -> Self {
        Self {
            disk: DiskBudget::new(&settings.state),
            settings,
            registry,
            store,
            is_stopping: AtomicBool::new(false),
            idle_monitor: IdleMonitor::default(),
        }
    }

    pub fn is_stopping(&self) -> bool {
        self.is_stopping.load(Relaxed)
    }
}

/// The configuration, store and published values of one system. It outlives restarts and reloads.
pub(crate) struct SystemContext {
    pub name: String,
    pub daemon: Arc<DaemonContext>,
    pub store: SystemStore,
    pub metrics: SystemMetrics,
    pub subscribers: Subscribers,
    /// The schema of the last spec that has started.
    schema: RwLock<Arc<SystemSchema>>,
}

impl SystemContext {
    pub fn new(daemon: Arc<DaemonContext>, plan: &Plan) -> Result<Self, StoreError> {
        let status = SystemStatus {
            name: plan.name.clone(),
            ..SystemStatus::default()
        };
        let context = Self {
            name: plan.name.clone(),
            store: daemon.store.open_system(&plan.name)?,
            daemon,
            metrics: SystemMetrics::new(status),
            subscribers: Subscribers::default(),
            schema: RwLock::new(Arc::new(SystemSchema::from_plan(plan))),
        };
        context.measure_rejected_rows()?;
        Ok(context)
    }

    pub fn settings(&self) -> &Settings {
        &self.daemon.settings
    }

    pub fn get_schema(&self) -> Arc<SystemSchema> {
        self.schema.read().clone()
    }

    pub fn set_schema(&self, schema: Arc<SystemSchema>) {
        *self.schema.write() = schema;
    }

    /// Copies the size of the stored rejected rows to the metrics.
    pub fn measure_rejected_rows(&self) -> Result<(), StoreError> {
        let size = self.store.measure_queue(&RowQueue::Rejected)?.size;
        self.metrics.lock().set_rejected_size(size);
        Ok(())
    }

    /// Returns a message that names an exceeded budget and the remedy, if a budget is exceeded.
    pub fn find_exceeded_budget(&self) -> Option<String> {
        let name = &self.name;
        let budgets = &self.settings().budgets;
        let describe = |kind: &str, budget: u64, remedy: &str| {
            format!(
                "`{name}` accepts no records while its {kind} bytes exceed their budget of {}; \
                 {remedy}, or raise `{kind}_budget`",
                ByteSize(budget)
            )
        };
        let state_bytes = self.metrics.lock().status.state_bytes;
        if budgets.state == Budgets::DISK_LIMIT
            && let Some(shortage) = self.daemon.disk.find_shortage(state_bytes)
        {
            return Some(format!(
                "`{name}` accepts no records while {shortage}; free some space, release with \
                 reset the largest aggregate, or set `state_budget` to replace this limit"
            ));
        }
        let gauges = self.metrics.lock();
        if budgets.is_out_of_memory.load(Relaxed) {
            Some(format!(
                "`{name}` accepts no records while the daemon exceeds its memory budget; release \
                 with reset the largest aggregate, or raise `memory_budget`"
            ))
        } else if gauges.status.state_bytes > budgets.state {
            Some(describe(
                "state",
                budgets.state,
                "release with reset if an aggregate holds them",
            ))
        } else if gauges.sum_unsent_bytes() > budgets.unsent {
            Some(describe(
                "unsent",
                budgets.unsent,
                "see in `weir status` which sink is behind",
            ))
        } else {
            None
        }
    }
}
