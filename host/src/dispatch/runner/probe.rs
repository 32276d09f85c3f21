//! Keeps a plugin whose breaker is open from taking a whole core with its probes.

use std::{
    future::poll_fn,
    task::Poll,
    time::{Duration, Instant},
};

use super::calls::Call;

/// A call that runs longer than this at a stretch is computing, and not waiting.
const BUSY: Duration = Duration::from_millis(2);
const REST_TIMES_AS_LONG: u32 = 7;
/// A stretch may have been long only because the machine is busy.
const LONGEST_REST: Duration = Duration::from_millis(100);

/// Its time limit does not count the rests.
pub(super) fn gently(mut call: Call) -> Call {
    Box::pin(async move {
        loop {
            let stretch = poll_fn(|cx| {
                let began = Instant::now();
                match (call.as_mut().poll(cx), began.elapsed()) {
                    (Poll::Pending, took) if took < BUSY => Poll::Pending,
                    stretch => Poll::Ready(stretch),
                }
            });
            match stretch.await {
                (Poll::Ready(ended), _) => return ended,
                (Poll::Pending, took) => {
                    tokio::time::sleep(LONGEST_REST.min(took * REST_TIMES_AS_LONG)).await
                }
            }
        }
    })
}
