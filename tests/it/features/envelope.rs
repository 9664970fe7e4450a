//! The envelope's format. Every release must read the fixtures as they are.

use std::time::{Duration, UNIX_EPOCH};

use proptest::prelude::*;
use serde_json::{Value, json};
use sideline::sim::{self, Execution};
use sideline::{Envelope, Request, Router, SqsSink};

use crate::support::{World, diverting, everything_printed};

const TEXT: &str = include_str!("../../fixtures/envelope-1/text.json");
pub const BASE64: &str = include_str!("../../fixtures/envelope-1/base64.json");
pub const S3: &str = include_str!("../../fixtures/envelope-1/s3.json");

#[test]
fn format_1_opens_whole() {
    let text = Envelope::decode(TEXT).unwrap();
    assert_eq!(text.payload(), Some("{\"note\": \"é\u{FFFF}\"}\n".as_bytes()));
    assert_eq!(
        [text.id(), text.reason(), text.function().unwrap()],
        ["0b1c7a52-6f0e-4d0c-9a57-3d2f1c9e8b44", "function_error", "orders"]
    );
    assert_eq!(
        [text.qualifier(), text.tenant(), text.key()],
        ["live", "acme", "device-7"].map(Some)
    );
    assert_eq!([text.error_type(), text.error_message()], ["ValueError", "no such item"].map(Some));
    assert_eq!((text.attempts(), text.may_have_run(), text.hops()), (2, true, 3));
    assert_eq!(text.trace(), Some("Root=1-5759e988-bd862e3fe1be46a994272793"));
    assert_eq!(text.time(), UNIX_EPOCH + Duration::new(1_798_740_000, 123_456_789));

    assert_eq!(Envelope::decode(BASE64).unwrap().payload(), Some(&[0, 255, 254, 128][..]));

    let pointing = Envelope::decode(S3).unwrap();
    let pointer = pointing.s3().unwrap();
    assert_eq!((pointing.payload(), &*pointer.bucket, pointer.size), (None, "overflow", 3_145_728));
    assert_eq!(pointer.key, format!("sideline/{}", pointing.id()));
}

#[tokio::test(start_paused = true)]
async fn what_is_written_is_format_1() {
    let world = World::new();
    world.function.handler(|_| Execution::fails("ValueError", "no such item"));
    let router = Router::builder(
        world.invoker().qualifier("live"),
        SqsSink::new(&world.sqs, world.queue.url()),
    );
    let fixture = Envelope::decode(TEXT).unwrap();
    let request: Request = fixture.to_request(fixture.payload().unwrap().to_vec());
    router.key_by(|_| Some("device-7".into())).build().unwrap().send(request).await.unwrap();

    let written: Value = serde_json::from_str(&world.queue.messages()[0]).unwrap();
    let mut expected: Value = serde_json::from_str(TEXT).unwrap();
    for (field, value) in [
        ("id", written["id"].clone()),
        ("time", written["time"].clone()),
        ("attempts", json!(1)),
        ("hops", json!(4)),
    ] {
        expected[field] = value;
    }
    assert_eq!(written, expected);
}

#[test]
fn other_writers_may_reorder_indent_and_add_fields() {
    let mut envelope: Value = serde_json::from_str(TEXT).unwrap();
    envelope["later"] = json!({ "a": [1.5, null] });
    envelope["origin"]["later"] = json!(1);
    assert_eq!(Envelope::decode(format!(" {envelope:#}\n")).unwrap().hops(), 3);
}

#[test]
fn what_is_not_an_envelope_is_named_and_not_quoted() {
    for (body, cause) in [
        ("".into(), "not a side-line envelope"),
        ("SECRET".into(), "not a side-line envelope"),
        ("[1]".into(), "not a side-line envelope"),
        (r#"{"order":"SECRET"}"#.into(), "not a side-line envelope"),
        (r#"{"sideline":"SECRET"}"#.into(), "not a side-line envelope"),
        (r#"{"sideline":2,"new":"SECRET"}"#.into(), "of format 2; this release reads 1"),
        (TEXT[..100].into(), "damaged"),
        (TEXT.replace(r#""hops":3"#, r#""hops":"SECRET""#), "damaged"),
        (TEXT.replace(r#""hops":3,"#, ""), "missing field `hops`"),
        (BASE64.replace("AP/+gA==", "SECRET!"), "not valid base64"),
        (" ".repeat(11 << 20), "exceed the envelope limit"),
    ] {
        let printed = everything_printed(&Envelope::decode(body).unwrap_err());
        assert!(printed.contains(cause) && !printed.contains("SECRET"), "{printed}");
    }
}

#[tokio::test(start_paused = true)]
async fn text_stays_readable_unless_escapes_would_make_it_too_long() {
    let world = World::new();
    let router = diverting(world.router());
    for payload in
        [r#"{"name": "Zoë"}"#.into(), "plain words ".repeat(80_000), "\"".repeat(700_000)]
    {
        router.send(payload).await.unwrap();
    }
    let starts =
        [r#""text":"{\"name\": \"Zoë\"}""#, r#""text":"plain words "#, r#""base64":"IiIi"#];
    assert!(world.queue.messages().iter().zip(starts).all(|(body, start)| body.contains(start)));
}

#[tokio::test(start_paused = true)]
async fn a_huge_error_does_not_crowd_out_the_payload() {
    let world = World::new();
    world
        .function
        .handler(|_| Execution::fails(&"\u{FFFE}".repeat(1 << 16), &"é\0".repeat(1 << 20)));
    let Ok(sideline::Routed::Diverted(receipt)) = world.router().build().unwrap().send("{}").await
    else {
        panic!("not diverted")
    };
    assert!(everything_printed(receipt.main_line_error().unwrap()).len() < 10_000);
    assert_eq!(world.envelopes()[0].error_message().unwrap().chars().count(), 1000);
}

proptest! {
    #![proptest_config(crate::features::properties::config(300))]

    #[test]
    fn any_payload_comes_back_byte_for_byte_through_sqs(
        payload in prop_oneof![
            any::<Vec<u8>>(),
            "(?s).*".prop_map(String::into_bytes),
            "[\u{FFFD}-\u{10000}\\\\u\"\x00-\x20]*".prop_map(String::into_bytes),
        ],
    ) {
        sim::run(async {
            let world = World::new();
            diverting(world.router()).send(payload.clone()).await.unwrap();
            assert_eq!(world.envelopes()[0].payload(), Some(&payload[..]));
        });
    }
}
