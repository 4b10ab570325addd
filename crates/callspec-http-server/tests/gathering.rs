//! The count of open streams is the process's, so this test has a binary of its own.

use callspec_http_server::{event_stream, gather_deltas};
use tokio::sync::mpsc;
use tokio::time::Instant;

#[tokio::test(start_paused = true)]
async fn deltas_wait_only_while_many_streams_are_open() {
    let mut streams = Vec::new();
    for (open, millis) in [(10, 0), (20, 20), (250, 50), (400, 80), (900, 100), (1, 0)] {
        streams.resize_with(open, || event_stream(mpsc::channel(1).1));
        let started = Instant::now();
        gather_deltas().await;
        assert_eq!(started.elapsed().as_millis(), millis, "{open} streams");
    }
}
