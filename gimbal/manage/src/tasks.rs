//! Concurrency on one core. Nothing here relies on wakers, which a polling loop need not provide.

use alloc::{boxed::Box, vec::Vec};
use core::{cell::Cell, future::poll_fn, task::Poll};

use crate::Machine;

/// Runs the futures at the same time, and returns their results in order.
pub(crate) async fn join<F: Future>(futures: impl IntoIterator<Item = F>) -> Vec<F::Output> {
    let mut tasks: Vec<_> = futures.into_iter().map(|future| (Box::pin(future), None)).collect();
    poll_fn(|context| {
        for (future, result) in tasks.iter_mut().filter(|(_, result)| result.is_none()) {
            if let Poll::Ready(output) = future.as_mut().poll(context) {
                *result = Some(output);
            }
        }
        if tasks.iter().all(|(_, result)| result.is_some()) {
            Poll::Ready(())
        } else {
            Poll::Pending
        }
    })
    .await;
    tasks.into_iter().filter_map(|(_, result)| result).collect()
}

/// Lets changes happen one at a time, in the order of their arrival.
#[derive(Default)]
pub(crate) struct Queue {
    issued: Cell<u64>,
    finished: Cell<u64>,
}

/// The right to change labels and the roster, until it is dropped.
pub(crate) struct Turn<'a>(&'a Queue);

impl Queue {
    pub async fn wait(&self, machine: &impl Machine) -> Turn<'_> {
        let ticket = self.issued.replace(self.issued.get() + 1);
        while self.finished.get() != ticket {
            machine.pause().await;
        }
        Turn(self)
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.0.finished.update(|finished| finished + 1);
    }
}
