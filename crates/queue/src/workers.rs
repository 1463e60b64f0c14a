//! Runs futures side by side in one task. Unlike `FuturesUnordered`, it polls those that were woken in a
//! fixed order, so that a simulation replays exactly.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};

use futures_util::task::AtomicWaker;

struct Alarm {
    is_woken: AtomicBool,
    task: Arc<AtomicWaker>,
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.is_woken.store(true, SeqCst);
        self.task.wake();
    }
}

/// Waits for all of `workers`, and gives the output of each to `on_end` as it comes.
pub(crate) async fn run_all<F: Future>(
    workers: impl Iterator<Item = F>,
    mut on_end: impl FnMut(F::Output),
) {
    let task = Arc::new(AtomicWaker::new());
    let alarm = || Arc::new(Alarm { is_woken: AtomicBool::new(true), task: Arc::clone(&task) });
    let mut workers: Vec<(Pin<Box<F>>, _)> = workers.map(|it| (Box::pin(it), alarm())).collect();
    poll_fn(|cx| {
        task.register(cx.waker());
        workers.retain_mut(|(worker, alarm)| {
            if !alarm.is_woken.swap(false, SeqCst) {
                return true;
            }
            let waker = Waker::from(Arc::clone(alarm));
            worker.as_mut().poll(&mut Context::from_waker(&waker)).map(&mut on_end).is_pending()
        });
        if workers.is_empty() { Poll::Ready(()) } else { Poll::Pending }
    })
    .await;
}
