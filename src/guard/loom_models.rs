//! Every interleaving of threads that take, give back and give up slots.
//!
//! No timer ever fires here, so a wake-up that is lost leaves a thread blocked, which loom reports.

use std::future::{pending, ready};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use loom::sync::Notify;
use loom::sync::atomic::{AtomicU32, Ordering::SeqCst};
use loom::thread;

use crate::{Builder, ErrorKind, Guard, Priority, SharedBudget, Throttle, Verdict};

fn model(check: fn()) {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build().unwrap();
    let _entered = runtime.enter();
    let mut model = loom::model::Builder::new();
    model.max_branches = 10_000;
    model.check(check);
}

/// A future on which any thread can block, even after another has polled it.
struct Task<F>(Pin<Box<F>>, Arc<Signal>);

struct Signal(Notify);

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.0.notify();
    }
}

impl<F: Future> Task<F> {
    fn new(future: F) -> Self {
        Self(Box::pin(future), Arc::new(Signal(Notify::new())))
    }

    /// Polls once, so that the call takes a slot or a place in the queue.
    fn started(future: F) -> Self {
        let mut task = Self::new(future);
        assert!(task.poll().is_pending());
        task
    }

    fn poll(&mut self) -> Poll<F::Output> {
        self.0.as_mut().poll(&mut Context::from_waker(&Waker::from(self.1.clone())))
    }

    /// Polls only when woken.
    fn wait(mut self) -> F::Output {
        loop {
            self.1.0.wait();
            if let Poll::Ready(output) = self.poll() {
                return output;
            }
        }
    }

    fn run(mut self) -> F::Output {
        if let Poll::Ready(output) = self.poll() { output } else { self.wait() }
    }
}

fn one_slot() -> Builder<Guard> {
    Guard::builder("t").concurrency(1..=1).seed(1)
}

fn quick(guard: &Guard) -> impl Future<Output = Result<(), crate::Error<()>>> + use<> {
    guard.call(|| ready(Ok(())))
}

fn endless(guard: &Guard) -> impl Future + use<> {
    guard.call(pending::<Result<(), ()>>)
}

fn assert_idle(guard: &Guard) {
    assert_eq!((guard.stats().in_flight, guard.stats().waiting), (0, 0));
}

/// Each guard gets one call on a thread of its own, and no two attempts may overlap.
fn take_turns(guards: &[Guard]) {
    let running = Arc::new(AtomicU32::new(0));
    let spawn = |guard: &Guard| {
        let running = running.clone();
        let call = guard.call(move || {
            assert_eq!(running.fetch_add(1, SeqCst), 0);
            running.fetch_sub(1, SeqCst);
            ready(Ok::<_, ()>(()))
        });
        thread::spawn(|| Task::new(call).run().unwrap())
    };
    let threads: Vec<_> = guards.iter().map(spawn).collect();
    threads.into_iter().for_each(|thread| thread.join().unwrap());
    guards.iter().for_each(assert_idle);
}

#[test]
fn calls_take_turns() {
    model(|| take_turns(&vec![one_slot().build().unwrap(); 3]));
}

#[test]
fn so_do_calls_that_are_not_timed() {
    model(|| {
        let guard = one_slot().build().unwrap();
        (0..100).for_each(|_| Task::new(quick(&guard)).run().unwrap());
        take_turns(&[guard.clone(), guard]);
    });
}

#[test]
fn so_do_guards_that_share_a_budget() {
    model(|| {
        let budget = SharedBudget::at_most(1).unwrap();
        take_turns(&[(); 2].map(|()| one_slot().parent(&budget).build().unwrap()));
        assert_eq!(budget.in_flight(), 0);
    });
}

/// The holder and the first waiter are dropped at once. The slot must reach the second waiter.
fn pass_on([holder, leaver, stayer]: [&Guard; 3]) {
    let holding = Task::started(endless(holder));
    let leaving = Task::started(endless(leaver));
    let staying = Task::started(quick(stayer));
    let threads = [holding, leaving].map(|task| thread::spawn(|| drop(task)));
    staying.wait().unwrap();
    threads.into_iter().for_each(|thread| thread.join().unwrap());
    [holder, leaver, stayer].into_iter().for_each(assert_idle);
}

#[test]
fn a_cancelled_waiter_passes_on_its_slot() {
    model(|| pass_on([&one_slot().build().unwrap(); 3]));
}

#[test]
fn and_its_place_in_a_shared_budget() {
    model(|| {
        let budget = SharedBudget::at_most(1).unwrap();
        pass_on([(); 3].map(|()| one_slot().parent(&budget).build().unwrap()).each_ref());
        assert_eq!(budget.in_flight(), 0);
    });
}

#[test]
fn a_raised_limit_reaches_a_call_that_is_just_arriving() {
    model(|| {
        let guard = one_slot().build().unwrap();
        let _holding = Task::started(endless(&guard));
        let call = quick(&guard);
        let arriving = thread::spawn(|| Task::new(call).run().unwrap());
        guard.set_concurrency(2..=2).unwrap();
        arriving.join().unwrap();
    });
}

#[test]
fn a_waiter_that_is_pushed_out_hears_of_it() {
    model(|| {
        let guard = one_slot().max_waiting(1).build().unwrap();
        let holding = Task::started(endless(&guard));
        let lesser = Task::started(quick(&guard));
        let urgent = guard.call(|| ready(Ok::<_, ()>(()))).priority(Priority::Critical);
        let threads =
            [thread::spawn(|| drop(holding)), thread::spawn(|| Task::new(urgent).run().unwrap())];
        assert!(lesser.wait().err().is_none_or(|error| error.kind() == ErrorKind::Full));
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        assert_idle(&guard);
    });
}

#[test]
fn a_throttled_call_gets_the_slot_that_is_left() {
    model(|| {
        let guard = one_slot().concurrency(1..=2).build().unwrap();
        let holding = Task::started(endless(&guard));
        let mut results = [Err(()), Ok(())].into_iter();
        // It takes four throttles to start a limit. These three are dropped while they back off.
        for _ in 0..3 {
            let call = guard.call(|| ready(Err::<(), _>(())));
            Task::started(call.classify(|()| Verdict::throttled(Throttle::Concurrency)));
        }
        let call = guard.call(move || ready(results.next().unwrap()));
        let throttled =
            Task::started(call.classify(|()| Verdict::throttled(Throttle::Concurrency)));
        let arriving = quick(&guard);
        let threads =
            [thread::spawn(|| drop(holding)), thread::spawn(|| Task::new(arriving).run().unwrap())];
        throttled.wait().unwrap();
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        assert_idle(&guard);
    });
}
