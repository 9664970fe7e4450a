//! Batching, partial failures and each channel's rules.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use base64::Engine;
use futures_util::future::try_join_all;
use futures_util::poll;
use sideline::sim::{Execution, Fault};
use sideline::{
    AwsError, Envelope, ErrorKind, KinesisSink, LambdaSink, Parcel, Request, Router, Sink,
    SinkError, SqsSink,
};
use tokio::time::{Instant, sleep};

use crate::support::{MIB, Script, World, diverting, fate, json_of, ms, secs};

async fn send_all(
    router: &Router,
    count: usize,
) -> Vec<Result<sideline::Routed, sideline::Unsent>> {
    let spawn = |n: usize| {
        let router = router.clone();
        tokio::spawn(async move { router.send(n.to_string()).await })
    };
    try_join_all((0..count).map(spawn)).await.unwrap()
}

fn distinct(envelopes: &[Envelope]) -> usize {
    envelopes.iter().map(Envelope::payload).collect::<HashSet<_>>().len()
}

#[tokio::test(start_paused = true)]
async fn a_lone_send_takes_one_round_trip() {
    let world = World::new();
    for router in [world.router(), world.stream_router()].map(diverting) {
        for _ in 0..3 {
            let begun = Instant::now();
            router.send("{}").await.unwrap();
            assert_eq!(begun.elapsed(), ms(5));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn concurrent_sends_share_requests() {
    let world = World::new();
    world.stream.shards(4);
    for router in [world.router(), world.stream_router()].map(diverting) {
        assert!(send_all(&router, 2000).await.iter().all(Result::is_ok));
    }
    assert_eq!(world.envelopes().len(), 4000);
    assert!(
        world.queue.requests() < 260 && world.stream.requests() < 60,
        "{} {}",
        world.queue.requests(),
        world.stream.requests()
    );
}

#[tokio::test(start_paused = true)]
async fn batches_are_split_by_bytes_and_the_largest_message_fits_exactly() {
    let world = World::new();
    let router = diverting(world.router());
    try_join_all((0..10).map(|_| router.send(json_of(400_000)))).await.unwrap();
    assert_eq!(world.queue.requests(), 5);

    for router in [router, diverting(world.stream_router())] {
        let mut fates = Vec::new();
        for bytes in (MIB - 300..MIB - 200).step_by(20).chain([MIB - 100]) {
            let sent = router.send(json_of(bytes)).await;
            assert!(
                sent.as_ref().err().is_none_or(|unsent| unsent.error().attempts() == 0),
                "{sent:?}"
            );
            fates.push(sent.is_ok());
        }
        assert!(fates[0] && !fates[5], "{fates:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn only_the_record_that_failed_inside_a_200_is_sent_again() {
    let world = World::new();
    let script = Script::default();
    let ok = r#"{"SequenceNumber":"1"}"#;
    let throttled = r#"{"ErrorCode":"ProvisionedThroughputExceededException"}"#;
    script.then(
        200,
        &[],
        format!(r#"{{"FailedRecordCount":1,"Records":[{ok},{throttled},{ok}]}}"#),
    );
    script.then(200, &[], format!(r#"{{"Records":[{ok}]}}"#));
    let sink = KinesisSink::new(
        &aws_sdk_kinesis::Client::new(&script.config()),
        "arn:aws:kinesis:us-east-1:1:stream/s",
    );
    let router = diverting(Router::builder(world.invoker(), sink));
    try_join_all(["1", "2", "3"].map(|payload| router.send(payload))).await.unwrap();
    let [first, second] = &script.bodies()[..] else { panic!() };
    assert_eq!(second["Records"].as_array().unwrap()[..], [first["Records"][1].clone()]);
    let data =
        base64::prelude::BASE64_STANDARD.decode(second["Records"][0]["Data"].as_str().unwrap());
    assert_eq!(Envelope::decode(data.unwrap()).unwrap().payload(), Some(&b"2"[..]));
}

#[tokio::test(start_paused = true)]
async fn entries_that_fail_are_resent_or_handed_back_and_none_is_doubled() {
    for (share, code, least) in [
        (0.1, "InternalFailure", 490),
        (0.3, "KMSThrottlingException", 500),
        (1.0, "InternalFailure", 0),
    ] {
        for to_stream in [false, true] {
            let world = World::new();
            world.queue.faults().entries(share, code);
            world.stream.faults().entries(share, code);
            let router = diverting(if to_stream { world.stream_router() } else { world.router() });
            let diverted = send_all(&router, 500).await.iter().flatten().count();
            assert_eq!(
                (world.envelopes().len(), distinct(&world.envelopes())),
                (diverted, diverted)
            );
            assert!(diverted >= least, "{diverted} with {code}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_200_that_does_not_mention_an_entry_confirms_nothing() {
    let world = World::new();
    let config = Script::default().config();
    let sqs =
        Router::builder(world.invoker(), SqsSink::new(&aws_sdk_sqs::Client::new(&config), "q"));
    let kinesis = Router::builder(
        world.invoker(),
        KinesisSink::new(&aws_sdk_kinesis::Client::new(&config), "s"),
    );
    for router in [sqs, kinesis].map(diverting) {
        assert!(router.send("{}").await.unwrap_err().may_be_diverted());
    }
}

#[tokio::test(start_paused = true)]
async fn a_full_shard_sets_the_pace() {
    let world = World::new();
    let begun = Instant::now();
    assert!(send_all(&diverting(world.stream_router()), 6000).await.iter().all(Result::is_ok));
    assert_eq!(world.stream.records().len(), 6000);
    assert!(begun.elapsed() < secs(6), "{:?}", begun.elapsed());
}

#[tokio::test(start_paused = true)]
async fn one_failed_request_is_one_fault_however_many_it_carried() {
    for fault in [
        Fault::Refused,
        Fault::Hang,
        Fault::Error(500, "InternalError"),
        Fault::Error(400, "BatchRequestTooLong"),
    ] {
        let world = World::new();
        world.queue.faults().next(fault);
        assert!(
            send_all(&diverting(world.router()), 10).await.iter().all(Result::is_ok),
            "{fault:?}"
        );
        assert_eq!(distinct(&world.envelopes()), 10);
    }
}

#[tokio::test(start_paused = true)]
async fn the_caller_that_began_a_batch_can_leave_at_any_point() {
    for millis in 0..5 {
        let world = World::new();
        let router = diverting(world.router());
        let mut first = Box::pin(router.send("1"));
        let mut second = Box::pin(router.send("2"));
        assert!(poll!(&mut first).is_pending() && poll!(&mut second).is_pending());
        for _ in 0..millis {
            assert!(poll!(&mut first).is_pending());
            sleep(ms(1)).await;
        }
        drop(first);
        second.await.unwrap();
        assert_eq!(world.queue.requests(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_resend_keeps_its_id_and_equal_payloads_get_their_own() {
    for (queue, messages) in [("side", 3), ("side.fifo", 2)] {
        let world = World::with(sideline::Settings::builder(), queue);
        world.queue.faults().next(Fault::LostReply);
        let router = diverting(world.router());
        router.send("same").await.unwrap();
        router.send("same").await.unwrap();
        let ids: Vec<_> =
            world.envelopes().iter().map(|envelope| envelope.id().to_owned()).collect();
        assert_eq!((ids.len(), ids.iter().collect::<HashSet<_>>().len()), (messages, 2));
    }
}

#[tokio::test(start_paused = true)]
async fn any_key_makes_a_valid_message_group() {
    let world = World::with(sideline::Settings::builder(), "side.fifo");
    let router = diverting(
        world.router().key_by(|request| String::from_utf8(request.payload().into()).ok()),
    );
    for key in ["", "a b", "café\0", &"k".repeat(5000)] {
        router.send(key.to_owned()).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_function_can_be_the_side_line() {
    let world = World::new();
    let events = Arc::new(Mutex::new(Vec::new()));
    let record = events.clone();
    let side = world.aws.function("side");
    side.reserve(1).faults().next(Fault::Refused);
    side.handler(move |event| {
        record.lock().unwrap().push(Envelope::decode(event).unwrap());
        Execution::returns("").after(secs(1))
    });
    let router =
        diverting(Router::builder(world.invoker(), LambdaSink::new(&world.lambda, "side")));
    assert!(send_all(&router, 3).await.iter().all(|sent| fate(sent) == "test"));
    sleep(secs(60)).await;
    assert_eq!(distinct(&events.lock().unwrap()), 3);
}

#[tokio::test(start_paused = true)]
async fn a_sink_of_the_users_is_held_to_its_size_and_the_deadline() {
    struct Own;
    impl Sink for Own {
        fn max_size(&self) -> usize {
            1000
        }

        async fn send(&self, parcel: Parcel<'_>) -> Result<(), SinkError> {
            match Envelope::decode(parcel.body)?.payload() {
                Some(b"hang") => std::future::pending().await,
                Some(b"fail") => Err("the disk is full".into()),
                _ => Ok(()),
            }
        }
    }
    let router = diverting(Router::builder(World::new().invoker(), Own));
    router.send("fine").await.unwrap();
    let hung = router.send(Request::new("hang").deadline(Instant::now() + secs(1))).await;
    assert_eq!(hung.unwrap_err().error().kind(), ErrorKind::Deadline);
    assert_eq!(
        router.send("fail").await.unwrap_err().error().last().unwrap().to_string(),
        "the disk is full"
    );
    let large = router.send(json_of(900)).await.unwrap_err();
    assert!(matches!(large.error().last(), Some(AwsError::TooLarge { limit: 1000, .. })));
}

#[test]
fn a_stream_can_be_said_to_take_records_of_up_to_ten_mebibytes() {
    let client = aws_sdk_kinesis::Client::new(&sideline::sim::Aws::new().config());
    let size = |kib| KinesisSink::new(&client, "side").max_record_kib(kib).max_size();
    assert_eq!([0, 2048, usize::MAX].map(|kib| size(kib).div_ceil(MIB)), [1, 2, 10]);
}
