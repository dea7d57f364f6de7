//! Engine tests: panics, slow sinks and long chains.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};

use weir::System;
use weir::cell::{
    CellError, DynSink, ErasedBatch, Output, Port, Prepared, Records, Role, Sink, Stage,
    erase_stage,
};

use crate::support::{OUT, TestCase, assert_mentions, file_source_spec, test_options};

fn generate_csv(row_count: usize) -> String {
    (0..row_count).fold("v\n".to_owned(), |csv, v| csv + &format!("{v}\n"))
}

struct Callback<F>(F);

impl<F: Fn() -> usize + Send + Sync> Stage for Callback<F> {
    type Output = ();

    fn prepare(
        &self,
        _: Port,
        _: Records,
        _: &mut Output,
    ) -> Result<Option<Prepared<Self::Output>>, CellError> {
        Ok(Some(Prepared::new((), self.0())))
    }
}

impl<F: FnMut() + Send> Sink for Callback<F> {
    type Batch = ErasedBatch;

    fn write(&mut self, _: ErasedBatch) -> Result<(), CellError> {
        self.0();
        Ok(())
    }
}

#[test]
fn panic_in_stage_or_sink_fails_run_with_cell_name() {
    let case = TestCase::from_file("in.csv", generate_csv(5000), "v = 'int'", "");
    for in_stage in [true, false] {
        let mut plan = case.load_plan().unwrap();
        match in_stage {
            true => {
                plan.nodes[1].built.stage =
                    Some(erase_stage(Arc::new(Callback(|| panic!("injected panic")))))
            }
            false => {
                plan.nodes[1].built.role =
                    Role::Sink(DynSink::from_erased(Callback(|| panic!("injected panic"))))
            }
        }
        assert_mentions(
            &System::run(plan, &test_options(3, 1))
                .unwrap_err()
                .to_string(),
            &["`out` panicked", "injected panic"],
        );
        assert!(!case.path("out.jsonl").exists());
    }
}

#[test]
fn slow_sink_applies_backpressure() {
    let case = TestCase::from_file("in.csv", generate_csv(20_000), "v = 'int'", "");
    let (mut plan, queued_count, (depth_sender, depth_receiver)) = (
        case.load_plan().unwrap(),
        Arc::new(AtomicUsize::new(0)),
        mpsc::channel(),
    );
    let staged = queued_count.clone();
    // Each batch claims to fill a channel, and takes the sink far longer than it took to read.
    plan.nodes[1].built.stage = Some(erase_stage(Arc::new(Callback(move || {
        staged.fetch_add(1, SeqCst);
        usize::MAX >> 16
    }))));
    plan.nodes[1].built.role = Role::Sink(DynSink::from_erased(Callback(move || {
        std::hint::black_box((0..20_000).map(std::hint::black_box).sum::<u64>());
        depth_sender
            .send(queued_count.fetch_sub(1, SeqCst))
            .unwrap();
    })));
    assert_eq!(
        System::run(plan, &test_options(2, 10))
            .unwrap()
            .records_out(),
        20_000
    );
    let queue_depths: Vec<usize> = depth_receiver.try_iter().collect();
    assert!(
        queue_depths.len() >= 2000 && queue_depths.iter().all(|&depth| depth < 250),
        "{:?}",
        queue_depths.iter().max()
    );
}

#[test]
fn chain_with_more_cells_than_threads_completes() {
    let cells = (0..300).map(|index| {
        let (kind, to) = (
            if index % 3 == 0 {
                "'dedupe'\nby = ['v']"
            } else {
                "'map'\nset.v = 'v + 1'"
            },
            index + 1,
        );
        format!("[cells.c{index}]\ntype = {kind}\nroute.Record = 'c{to}'\n").replace("c300", "out")
    });
    let case = TestCase::new(
        file_source_spec("in.csv", "v = 'int'", "'c0'") + &cells.collect::<String>() + OUT,
    )
    .with_file("in.csv", "v\n1\n1\n2\n");
    assert_eq!(case.summarize_output(), "201 | 202");
}
