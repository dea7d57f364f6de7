//! Buffers a response body in a temporary file, so that a slow client holds neither memory nor a
//! snapshot of the state.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use actix_web::web::{self, Bytes};
use futures_util::{Stream, stream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tracing::Instrument;

use super::encoder::Chunk;

/// The disk space of all spools.
const MAX_TOTAL_BYTES: usize = 1 << 30;
const MAX_BYTES_PER_SPOOL: u64 = 256 << 20;
/// Space is reserved in these units, which also bounds the number of open files.
const RESERVATION_BYTES: usize = 2 << 20;
/// The size of the frames that are passed to the connection.
const FRAME_BYTES: usize = 64 << 10;

/// The disk space that all responses share.
#[derive(Clone)]
pub struct SpoolSpace {
    directory: Arc<Path>,
    /// One permit for each [`RESERVATION_BYTES`].
    free_space: Arc<Semaphore>,
}

impl SpoolSpace {
    /// The spools are anonymous files in `directory`.
    pub fn new(directory: &Path) -> Self {
        Self {
            directory: directory.into(),
            free_space: Arc::new(Semaphore::new(MAX_TOTAL_BYTES / RESERVATION_BYTES)),
        }
    }

    /// Returns a writer, and the body that yields its chunks. The body ends with an error if the
    /// writer is dropped before the last chunk, or if the client accepts no frame for `idle_timeout`.
    pub(super) fn open_spool(
        &self,
        idle_timeout: Duration,
    ) -> (SpoolWriter, impl Stream<Item = io::Result<Bytes>> + use<>) {
        let (chunk_sender, chunk_receiver) = mpsc::unbounded_channel();
        let (frame_sender, frame_receiver) = mpsc::channel(1);
        // Actix does not poll the body of a stalled client, so a separate task has the timeout.
        actix_web::rt::spawn(
            send_frames(chunk_receiver, frame_sender, idle_timeout).in_current_span(),
        );
        let writer = SpoolWriter {
            space: self.clone(),
            file: None,
            file_bytes: 0,
            sender: chunk_sender,
        };
        (writer, receive_frames(frame_receiver))
    }
}

/// The client has disconnected or timed out.
#[derive(Debug)]
pub struct ClientGone;

struct SpoolFile {
    file: File,
    /// The reserved space is returned when the file is closed.
    reservations: std::sync::Mutex<Vec<OwnedSemaphorePermit>>,
}

enum ChunkLocation {
    File {
        file: Arc<SpoolFile>,
        offset: u64,
    },
    Memory {
        bytes: Bytes,
        /// The writer resumes when this is dropped.
        _resume_signal: oneshot::Sender<()>,
    },
}

struct QueuedChunk {
    location: ChunkLocation,
    byte_count: usize,
    is_last: bool,
}

impl QueuedChunk {
    /// Returns up to [`FRAME_BYTES`] from the index `start` on.
    async fn read_frame(&self, start: usize) -> io::Result<Chunk> {
        let end = self.byte_count.min(start + FRAME_BYTES);
        let bytes = match &self.location {
            ChunkLocation::Memory { bytes, .. } => bytes[start..end].to_vec(),
            ChunkLocation::File { file, offset } => {
                let spool_file = file.clone();
                let frame_offset = offset + start as u64;
                let read_bytes = move || {
                    let mut bytes = vec![0; end - start];
                    spool_file
                        .file
                        .read_exact_at(&mut bytes, frame_offset)
                        .map(|()| bytes)
                };
                web::block(read_bytes).await.map_err(io::Error::other)??
            }
        };
        Ok(Chunk {
            bytes,
            is_last: self.is_last && end == self.byte_count,
        })
    }
}

/// Appends to one response body.
pub struct SpoolWriter {
    space: SpoolSpace,
    file: Option<Arc<SpoolFile>>,
    file_bytes: u64,
    sender: mpsc::UnboundedSender<QueuedChunk>,
}

impl SpoolWriter {
    /// Queues `chunk`. Without disk space for it, waits until the client has received it.
    pub async fn write_chunk(&mut self, chunk: Chunk) -> Result<(), ClientGone> {
        let bytes = Bytes::from(chunk.bytes);
        let byte_count = bytes.len();
        let (resume_signal, resume_receiver) = oneshot::channel();
        let location = match self.write_to_file(bytes.clone()).await {
            Some(location) => {
                drop(resume_signal);
                location
            }
            None => {
                // The file closes once its chunks have been sent, and a later chunk starts another.
                self.file = None;
                self.file_bytes = 0;
                ChunkLocation::Memory {
                    bytes,
                    _resume_signal: resume_signal,
                }
            }
        };
        let queued = QueuedChunk {
            location,
            byte_count,
            is_last: chunk.is_last,
        };
        self.sender.send(queued).map_err(|_| ClientGone)?;
        let _ = resume_receiver.await;
        Ok(())
    }

    /// Returns `None` if a limit has been reached, or if the write fails, as on a full disk.
    async fn write_to_file(&mut self, bytes: Bytes) -> Option<ChunkLocation> {
        let offset = self.file_bytes;
        self.file_bytes += bytes.len() as u64;
        if self.file_bytes > MAX_BYTES_PER_SPOOL {
            return None;
        }
        let permit_count = bytes.len().div_ceil(RESERVATION_BYTES) as u32;
        let reservation = self
            .space
            .free_space
            .clone()
            .try_acquire_many_owned(permit_count)
            .ok()?;
        let open_file = self.file.clone();
        let directory = self.space.directory.clone();
        let write_bytes = move || {
            let spool_file = match open_file {
                Some(spool_file) => spool_file,
                None => Arc::new(SpoolFile {
                    file: tempfile::tempfile_in(directory).ok()?,
                    reservations: Default::default(),
                }),
            };
            spool_file.reservations.lock().ok()?.push(reservation);
            spool_file.file.write_all_at(&bytes, offset).ok()?;
            Some(spool_file)
        };
        let file = web::block(write_bytes).await.ok()??;
        self.file = Some(file.clone());
        Some(ChunkLocation::File { file, offset })
    }
}

/// Sends `chunks` as frames. Returning drops the queued chunks, and stops the writer.
async fn send_frames(
    mut chunks: mpsc::UnboundedReceiver<QueuedChunk>,
    frames: mpsc::Sender<Chunk>,
    idle_timeout: Duration,
) {
    while let Some(chunk) = chunks.recv().await {
        for start in (0..chunk.byte_count.max(1)).step_by(FRAME_BYTES) {
            let frame = match chunk.read_frame(start).await {
                Ok(frame) => frame,
                Err(error) => {
                    tracing::warn!(
                        "a response was truncated: cannot read its temporary file: {error}"
                    );
                    return;
                }
            };
            if frames.send_timeout(frame, idle_timeout).await.is_err() {
                return;
            }
        }
    }
}

/// Yields the frames from `receiver`, and an error if the channel closes before the last frame.
fn receive_frames(receiver: mpsc::Receiver<Chunk>) -> impl Stream<Item = io::Result<Bytes>> {
    stream::unfold(Some(receiver), async |receiver| {
        let mut receiver = receiver?;
        Some(match receiver.recv().await {
            Some(frame) if frame.is_last => (Ok(Bytes::from(frame.bytes)), None),
            Some(frame) => (Ok(Bytes::from(frame.bytes)), Some(receiver)),
            None => (Err(io::Error::other("the response was truncated")), None),
        })
    })
}

#[cfg(test)]
mod tests;
