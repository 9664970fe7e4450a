//! Reading and replaying traces.

use proptest::prelude::*;
use sideline::sim::{self, Trace};
use sideline::{ErrorKind, Settings};

use crate::support::{ms, secs};

fn read(text: &str) -> Result<Vec<(u128, u128)>, String> {
    let trace = Trace::read(text.as_bytes()).map_err(|error| error.to_string())?;
    Ok(trace.calls().iter().map(|(at, took)| (at.as_millis(), took.as_millis())).collect())
}

#[test]
fn a_trace_reads_the_same_however_it_was_saved() {
    for text in [
        "app,func,end_timestamp,duration\na,f,1.5,0.5\na,f,1205.25,1200.25\n",
        "\u{feff}Duration,End Timestamp\r\n1200.25,1205.25\r\n0.5,1.5",
        "Calls, by the second\n\nend_timestamp;duration\n1,5;0,5\n;\n1.205,25;1.200,25\n\n",
        "| end_timestamp | duration |\n|---|---|\n| 1.5 | 0.5 |\n| 1205.25 | 1200.25 |\n",
        "end_timestamp\tduration\r1.5\t5e-1\r1205.25\t1200.25\r",
        "\"end_timestamp\",\"duration\",\n 1.5 , 0.5,\nend_timestamp,duration,\n\"1,205.25\",\"1,200.25\",\n",
        "@timestamp,@duration\n2026-01-13 10:20:05.250,1200250\n2026-01-13 10:00:01.500,500\n",
        "@TIMESTAMP|@DURATION\n2026-01-13T11:20:05.25+01:00|1200250\n2026-01-13T10:00:01.5Z|500\n",
        "@timestamp;@duration\n13.01.2026 10:20:05,250;1200250,0\n13.01.2026 10:00:01,500;500,0\n",
        "@timestamp,@duration\n1/13/26 1:20:05.250 PM,1200250\n1/13/26 1:00:01.500 PM,500\n",
        "@timestamp,@duration\n13 Jan 2026 10:20:05.25,1200250\n\"Jan 13, 2026 10:00:01.5\",500\n",
        "app,end_timestamp,duration\ntotal,1.5,0.5\na,1205.25,1200.25\nTotal,1206.75,1200.75\n",
        "@timestamp,@duration\n1768299605250,1200250\n1768298401500,500\n",
    ] {
        assert_eq!(read(text), Ok(vec![(0, 500), (4000, 1_200_250)]), "{text}");
    }
}

#[test]
fn a_trace_that_cannot_be_read_names_the_line_and_the_cause() {
    for (text, cause) in [
        ("", "no header found"),
        ("start,duration\n1,2\n", "no header found"),
        ("end_timestamp,duration\n\n", "a header but no calls"),
        ("title\nend_timestamp,duration\n1,2\n3,soon\n", r#"line 4: "soon" is not a number"#),
        ("end_timestamp,duration\n1\n", "line 2: the time or the duration is missing"),
        ("end_timestamp,duration\r\n1,1\r\n\r\n3,x\r\n", "line 4: "),
        ("end_timestamp,duration\r1,1\r3,x\r", "line 3: "),
        ("end_timestamp,duration\n1,NaN\n", r#"line 2: "NaN" is not a number"#),
        ("end_timestamp,duration\n1,-2\n", "line 2: the duration is negative"),
        ("end_timestamp,duration\n1,5,0,5\n", "line 2: more values than the header"),
        ("end_timestamp,duration\n1,1\n1e300,1\n", "spans over a year"),
        ("end_timestamp;duration\n1,234;5\n", r#"line 2: "1,234" is ambiguous"#),
        ("@timestamp,@duration\n01/02/2026 10:00:00,5\n", "may have its day or its month first"),
        (
            "@timestamp,@duration\n2026-01-13 10:00,5\n",
            "line 2: \"2026-01-13 10:00\" is not a date and time",
        ),
        ("@timestamp,@duration\n00:01.5,5\n", "is not a date and time"),
    ] {
        let error = read(text).unwrap_err();
        assert!(error.contains(cause), "{text}: {error}");
    }
}

#[test]
fn a_long_value_is_not_quoted_whole_and_a_longer_line_is_refused() {
    for (bytes, cause) in [(1 << 20, "is not a number"), (5 << 20, "over the limit of 4 MiB")] {
        let error =
            read(&format!("end_timestamp,duration\n1,{}\n", "x".repeat(bytes))).unwrap_err();
        assert!(error.contains(cause) && error.len() < 100, "{error:.200}");
    }
}

#[test]
fn a_replay_accounts_for_every_call() {
    let trace =
        Trace::read(format!("end_timestamp,duration\n{}", "10,10\n".repeat(6)).as_bytes()).unwrap();
    let replay = |limit, settings: sideline::Builder<Settings>| {
        sim::run(trace.replay(limit, &settings.seed(1).build().unwrap()))
    };
    let queued = replay(2, Settings::builder());
    assert_eq!((queued.delays.len(), queued.function.peak_concurrency), (6, 2));
    assert_eq!([0.0, 0.5, 1.0].map(|share| queued.delay(share).unwrap().as_secs()), [0, 10, 20]);
    assert_eq!(replay(6, Settings::builder()).delay(1.0), Some(ms(5)));
    let shed = replay(2, Settings::builder().deadline(secs(15)));
    assert_eq!((shed.delays.len(), shed.handed_back[&ErrorKind::Deadline]), (2, 4));
}

proptest! {
    #![proptest_config(crate::features::properties::config(500))]

    #[test]
    fn no_row_makes_the_reader_panic(
        header in prop::sample::select(vec!["end_timestamp;duration", "@timestamp;@duration"]),
        rows in prop::collection::vec("[-0-9.,:/ Teé\"]{0,24};[-0-9.,eé]{0,8}", 1..4),
    ) {
        if let Ok(calls) = read(&format!("{header}\n{}", rows.join("\n"))) {
            prop_assert!(calls.is_sorted_by_key(|call| call.0) && calls.len() <= rows.len());
        }
    }
}
