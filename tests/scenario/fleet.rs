//! A fleet of environments in front of a downstream that dies.

use std::cell::Cell;
use std::time::Duration;

use sideline::{FleetBreaker, Guard, Verdict, sim};
use tokio::time::{Instant, sleep};

const DIES_AT: f64 = 10.0;

#[derive(Debug, Default)]
pub struct Outage {
    /// Requests to the dead downstream, after its first 10 s.
    pub requests: u64,
    /// From its recovery to the last call that was not done.
    pub seconds_to_return: f64,
    pub reads: u64,
    /// Those that lost a race count too, since they are billed.
    pub writes: u64,
    pub seconds: f64,
}

/// Each environment makes about a call a second, and a tenth of them are replaced each minute.
pub fn outage(environments: u64, dead_for: f64, shares_a_breaker: bool, seed: u64) -> Outage {
    sim::run(async {
        let aws = sim::Aws::new();
        let start = Instant::now();
        let recovery = DIES_AT + dead_for;
        let table = aws.table("breakers");
        table.key(&["name"]);
        let puts = std::sync::Arc::new(Puts::default());
        let config = aws_sdk_dynamodb::config::Builder::from(&aws.config());
        let client =
            aws_sdk_dynamodb::Client::from_conf(config.interceptor(Counter(puts.clone())).build());
        let breaker = FleetBreaker::new(&client, "breakers");
        let requests = Cell::new(0);
        let last_loss = Cell::new(0.0);
        let time = || start.elapsed().as_secs_f64();
        let downstream = || async {
            requests.update(|n| n + u64::from((DIES_AT + 10.0..recovery).contains(&time())));
            let is_dead = (DIES_AT..recovery).contains(&time());
            sleep(Duration::from_millis(20)).await;
            if is_dead { Err(Verdict::not_run()) } else { Ok(()) }
        };
        let downstream = &downstream;
        let breaker = &breaker;
        let last_loss = &last_loss;
        let environment = |n| async move {
            let mut rng = fastrand::Rng::with_seed(seed << 32 | n);
            let mut guard = None;
            while time() < recovery + 20.0 {
                let pause = 2.0 * rng.f64();
                sleep(Duration::from_secs_f64(pause)).await;
                guard.take_if(|_| rng.f64() < pause * 0.1 / 60.0);
                let guard = guard.get_or_insert_with(|| {
                    let builder = Guard::builder("downstream").seed(rng.u64(..));
                    if shares_a_breaker { builder.fleet(breaker) } else { builder }.build().unwrap()
                });
                if guard.call(downstream).classify(|verdict| *verdict).await.is_err() {
                    last_loss.set(time());
                }
            }
        };
        futures_util::future::join_all((0..environments).map(environment)).await;
        let writes = puts.load(std::sync::atomic::Ordering::Relaxed);
        Outage {
            requests: requests.get(),
            seconds_to_return: last_loss.get() - recovery,
            reads: table.requests() - writes,
            writes,
            seconds: time(),
        }
    })
}

type Puts = std::sync::atomic::AtomicU64;

#[derive(Debug)]
struct Counter(std::sync::Arc<Puts>);

impl aws_sdk_dynamodb::config::Intercept for Counter {
    fn name(&self) -> &'static str {
        "Counter"
    }

    fn read_before_execution(
        &self,
        context: &aws_sdk_dynamodb::config::interceptors::BeforeSerializationInterceptorContextRef<
            '_,
        >,
        _: &mut aws_sdk_dynamodb::config::ConfigBag,
    ) -> Result<(), aws_sdk_dynamodb::error::BoxError> {
        let is_put = context
            .input()
            .downcast_ref::<aws_sdk_dynamodb::operation::put_item::PutItemInput>()
            .is_some();
        self.0.fetch_add(is_put.into(), std::sync::atomic::Ordering::Relaxed);
        Ok(())
    }
}
