use actix_web::rt::System;
use futures_util::{StreamExt, TryStreamExt};

use super::*;

const LONG_TIMEOUT: Duration = Duration::from_secs(3600);
const CHUNK_COUNT: usize = 6;

fn create_chunk(index: usize) -> Chunk {
    let byte_count = [3 * FRAME_BYTES + 7, FRAME_BYTES, 0][index % 3];
    Chunk {
        bytes: (0..byte_count)
            .map(|offset| (offset % 251 + index) as u8)
            .collect(),
        is_last: index == CHUNK_COUNT - 1,
    }
}

fn create_space(directory: &Path, permit_count: usize) -> SpoolSpace {
    SpoolSpace {
        free_space: Arc::new(Semaphore::new(permit_count)),
        ..SpoolSpace::new(directory)
    }
}

async fn write_all_chunks(mut writer: SpoolWriter) -> Result<(), ClientGone> {
    for index in 0..CHUNK_COUNT {
        writer.write_chunk(create_chunk(index)).await?;
    }
    Ok(())
}

async fn assert_complete_body(body: impl Stream<Item = io::Result<Bytes>>) {
    let frames: Vec<Bytes> = body.try_collect().await.unwrap();
    let expected: Vec<u8> = (0..CHUNK_COUNT)
        .flat_map(|index| create_chunk(index).bytes)
        .collect();
    assert!(frames.concat() == expected);
}

#[test]
fn writer_finishes_before_the_client_reads() {
    let directory = tempfile::tempdir().unwrap();
    System::new().block_on(async {
        let (writer, body) = SpoolSpace::new(directory.path()).open_spool(LONG_TIMEOUT);
        write_all_chunks(writer).await.unwrap();
        assert_complete_body(body).await;
    });
}

#[test]
fn body_is_complete_without_disk_space() {
    let directory = tempfile::tempdir().unwrap();
    System::new().block_on(async {
        for space in [
            create_space(directory.path(), 0),
            create_space(directory.path(), 1),
            create_space(&directory.path().join("missing"), 100),
        ] {
            let (writer, body) = space.open_spool(LONG_TIMEOUT);
            let (result, ()) = tokio::join!(write_all_chunks(writer), assert_complete_body(body));
            result.unwrap();
        }
    });
}

#[test]
fn stalled_client_frees_the_space_and_receives_an_error() {
    let directory = tempfile::tempdir().unwrap();
    System::new().block_on(async {
        let space = create_space(directory.path(), 1);
        let (writer, body) = space.open_spool(Duration::from_millis(1));
        assert!(write_all_chunks(writer).await.is_err());
        assert!(space.free_space.acquire().await.is_ok());

        let frames: Vec<_> = body.collect().await;
        assert!(frames.last().unwrap().is_err());
    });
}
