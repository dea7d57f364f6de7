use weir_core::OffsetUpdate;

use super::*;
use crate::actor_thread::{ActorThread, create_mailbox};
use crate::test_support::{TIMEOUT, TestSystem};

/// A source whose connections return one batch, with the next offset, and then fail.
struct FlakySource;

struct FlakyReader {
    next_offset: Option<u8>,
}

impl Source for FlakySource {
    fn is_bounded(&self) -> bool {
        false
    }

    fn open_reader(
        self: Arc<Self>,
        offsets: &SourceOffsets,
    ) -> Result<Box<dyn SourceReader>, CellError> {
        let offset = offsets.get(&0).map_or(0, |offset| offset[0]);
        Ok(Box::new(FlakyReader {
            next_offset: Some(offset + 1),
        }))
    }
}

impl SourceReader for FlakyReader {
    fn fetch(&mut self) -> Result<SourceBatch, CellError> {
        let offset = self
            .next_offset
            .take()
            .ok_or_else(|| CellError::Data("disconnected".into()))?;
        Ok(SourceBatch {
            offsets: vec![OffsetUpdate::new(0, vec![offset].into())],
            ..SourceBatch::default()
        })
    }
}

/// Forwards each submission to the test.
struct MockSupervisor(mpsc::Sender<SubmitSourceBatch>);

impl Actor for MockSupervisor {
    type Context = Context<Self>;
}

impl Handler<SubmitSourceBatch> for MockSupervisor {
    type Result = ();

    fn handle(&mut self, message: SubmitSourceBatch, _: &mut Context<Self>) {
        let _ = self.0.send(message);
    }
}

/// Responds to the actor's submissions with `responses`, where true accepts a batch. Returns the
/// offset of each submission, which is `None` for a disconnect.
fn list_submitted_offsets(responses: &[bool]) -> Vec<Option<u8>> {
    let (sender, submissions) = mpsc::channel();
    let (supervisor, mailbox) = create_mailbox();
    ActorThread::spawn("supervisor", mailbox, || MockSupervisor(sender)).unwrap();
    let config = SourceConfig {
        cell: "in".into(),
        generation: 1,
        source: Arc::new(FlakySource),
        offsets: SourceOffsets::new(),
        metrics: Arc::new(SourceMetrics::new(
            &TestSystem::new().context.get_schema(),
            "in",
        )),
        supervisor: supervisor.recipient(),
    };
    let (address, mailbox) = create_mailbox();
    let own_address = address.clone();
    let thread =
        ActorThread::spawn("source", mailbox, || SourceActor::new(config, own_address)).unwrap();

    let mut offsets = Vec::new();
    for &is_accepted in responses {
        let submission = submissions.recv_timeout(TIMEOUT).unwrap();
        offsets.push(
            submission
                .batch
                .map(|batch| batch.offsets[0].offset.as_ref().unwrap()[0]),
        );
        if is_accepted {
            submission.accepted.send(()).unwrap();
        }
    }
    drop(submissions);
    address.do_send(StopSource);
    assert!(thread.wait_for_exit(TIMEOUT));
    offsets
}

#[test]
fn refused_batch_is_submitted_again() {
    assert_eq!(list_submitted_offsets(&[false, true]), [Some(1), Some(1)]);
}

#[test]
fn source_reconnects_after_its_last_accepted_batch() {
    assert_eq!(
        list_submitted_offsets(&[true, true, true]),
        [Some(1), None, Some(2)]
    );
}
