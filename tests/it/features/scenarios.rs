//! Each scenario against its target, and loads well beyond them. Targets are means over ten seeds.

use crate::scenario::Contender::{Oracle, Plain, Sideline};
use crate::scenario::downstream::{self, Sickness};
use crate::scenario::side::{Line, Ran, Traffic};
use crate::scenario::{Contender, Load, Outcome, mean, over_seeds};

#[track_caller]
pub fn at_most(what: &str, measured: f64, target: f64) {
    assert!(measured <= target, "{what}: {measured:.3}, where the target is at most {target}");
}

/// Checks that every call is done and has run once, and returns the mean time.
#[track_caller]
fn drains(runs: &[Outcome], requests_per_call: f64) -> f64 {
    for run in runs {
        let calls = run.load.calls.len();
        assert_eq!(
            (run.done(), run.function.executions),
            (calls, calls as u64),
            "seed {}",
            run.load.seed
        );
    }
    at_most("requests a call", mean(runs, Outcome::requests_per_call), requests_per_call);
    mean(runs, |run| run.seconds)
}

fn seconds(contender: Contender, load: fn(u64) -> Load) -> f64 {
    mean(&over_seeds(|seed| contender.run(load(seed))), |run| run.seconds)
}

fn guarded(load: fn(u64) -> Load) -> Vec<Outcome> {
    over_seeds(|seed| Sideline.run(load(seed)))
}

#[test]
#[ignore = "long: run scripts/test-long"]
fn burst() {
    at_most("time", drains(&guarded(Load::burst), 1.05) / seconds(Oracle, Load::burst), 1.05);
}

#[test]
#[ignore = "long: run scripts/test-long"]
fn in_a_burst_the_others_lose_calls_or_take_twice_as_long() {
    let [plain, tuned, backon, oracle, _] =
        Contender::ALL.map(|contender| contender.run(Load::burst(1)));
    assert!(plain.done() < 200);
    assert!(tuned.seconds.min(backon.seconds) > 2.0 * oracle.seconds);
    assert_eq!(oracle.function.throttles, 0);
}

#[test]
#[ignore = "long: run scripts/test-long"]
fn fleet() {
    at_most("time", drains(&guarded(Load::fleet), 1.8) / seconds(Oracle, Load::fleet), 1.10);
}

#[test]
#[ignore = "long: run scripts/test-long"]
fn roomy() {
    at_most("time", drains(&guarded(Load::roomy), 1.0) / seconds(Plain, Load::roomy), 1.03);
}

#[test]
#[ignore = "long: run scripts/test-long"]
fn shift() {
    let runs = guarded(Load::shift);
    at_most(
        "time",
        drains(&runs, 1.10) / mean(&runs, |run| run.load.time_with_every_slot_busy()),
        1.10,
    );
}

#[test]
#[ignore = "long: run scripts/test-long"]
fn rate() {
    at_most("time", drains(&guarded(Load::rate), 1.12) / 29.0, 1.10);
}

#[test]
#[ignore = "long: run scripts/test-long"]
fn overload() {
    let runs = guarded(Load::overload);
    let oracle = over_seeds(|seed| Oracle.run(Load::overload(seed)));
    let done = |runs| mean(runs, |run: &Outcome| run.done() as f64);
    at_most("completions missed", 1.0 - done(&runs) / done(&oracle), 0.03);
    at_most("429s", mean(&runs, Outcome::throttled_share), 0.05);
    at_most("median", mean(&runs, |run| run.latency(0.5)), 0.3);
}

#[test]
#[ignore = "long: run scripts/test-long"]
fn outage() {
    let runs = guarded(Load::outage);
    let plain = over_seeds(|seed| Plain.run(Load::outage(seed)));
    let faults = |runs| mean(runs, |run: &Outcome| run.faults as f64);
    at_most("requests into the outage", faults(&runs) / faults(&plain), 0.02);
    at_most(
        "seconds of healthy calls",
        mean(&runs, |run| run.healthy_calls_lost() as f64) / 100.0,
        3.0,
    );
}

#[test]
#[ignore = "long: run scripts/test-long"]
fn other_limits_durations_tails_and_fleets_drain_at_the_oracles_speed() {
    let at_once = |calls, limit, median, sigma| Load::at_once(7, calls, limit, median, sigma);
    for (name, load, time, requests) in [
        ("one slot", at_once(200, 1, 0.3, 0.5), 1.05, 1.4),
        ("five slots", at_once(500, 5, 0.3, 0.5), 1.05, 1.2),
        ("a thousand slots", at_once(4000, 1000, 3.0, 0.5), 1.05, 1.1),
        ("milliseconds", at_once(3000, 50, 0.002, 0.5), 1.05, 1.25),
        ("ten a second", at_once(300, 1, 0.01, 0.5), 1.05, 1.2),
        ("rate and slots both", at_once(2000, 20, 0.08, 0.5), 1.05, 1.1),
        ("minutes", at_once(300, 20, 240.0, 0.5), 1.05, 1.4),
        ("heavy tail", at_once(2000, 50, 0.3, 2.0), 1.05, 1.05),
        ("cold starts", Load { cold_start: 2.0, ..Load::burst(7) }, 1.05, 1.05),
        ("far away", Load { round_trip: 0.08, ..Load::burst(7) }, 1.05, 1.3),
        ("nearly full", Load::steady(7, 0.9, 20.0, 30, 0.2, 0.5), 1.01, 1.05),
        ("slow fleet", Load { clients: 10, ..at_once(500, 30, 20.0, 0.5) }, 1.1, 1.8),
        ("more clients than slots", Load { clients: 20, ..at_once(600, 5, 0.2, 0.5) }, 1.1, 4.0),
        (
            "forty clients on ten slots",
            Load { clients: 40, ..at_once(1000, 10, 0.2, 0.5) },
            1.1,
            4.5,
        ),
        ("two minutes", at_once(300, 20, 120.0, 0.5), 1.05, 1.4),
    ] {
        println!("{name}");
        at_most(
            name,
            drains(&[Sideline.run(load.clone())], requests) / Oracle.run(load).seconds,
            time,
        );
    }
}

#[test]
#[ignore = "long: run scripts/test-long"]
fn a_limit_of_thousands_is_filled_as_fast_as_lambda_scales() {
    let run = Sideline.run(Load::at_once(7, 3000, 3000, 60.0, 0.0));
    // A thousand start at once and a hundred more each second, so the last starts at 20 s.
    at_most("time", drains(&[run], 1.1) / 80.0, 1.05);
}

#[test]
#[ignore = "long: run scripts/test-long"]
fn a_limit_of_zero_hands_everything_back_after_a_minute() {
    let run = Sideline.run(Load::at_once(7, 2000, 0, 0.2, 0.5));
    assert_eq!((run.done(), (run.seconds / 10.0) as u32), (0, 6));
    at_most("requests a call", run.requests_per_call(), 0.06);
}

#[test]
#[ignore = "long: run scripts/test-long"]
fn poison() {
    let run = |poisoned| over_seeds(|seed| Traffic::poison(seed, poisoned).run(Line::Side));
    let runs = run(true);
    let clean = run(false);
    at_most("healthy calls off the main line", 1.0 - mean(&runs, Ran::share_invoked), 0.001);
    at_most("p99", mean(&runs, Ran::p99) / mean(&clean, Ran::p99), 1.2);
}

#[test]
#[ignore = "long: run scripts/test-long"]
fn noisy_tenant() {
    let run = |noisy| over_seeds(|seed| Traffic::noisy_tenant(seed, noisy).run(Line::Side));
    let runs = run(true);
    let calm = run(false);
    assert_eq!(mean(&runs, Ran::share_invoked), 1.0);
    at_most("p99", mean(&runs, Ran::p99) / mean(&calm, Ran::p99), 1.5);
}

#[test]
#[ignore = "long: run scripts/test-long"]
fn quiet() {
    let runs = over_seeds(|seed| Traffic::quiet(seed).run(Line::Side));
    at_most("diverted", 1.0 - mean(&runs, Ran::share_invoked), 0.001);
}

#[test]
#[ignore = "long: run scripts/test-long"]
fn outage_with_a_side_line_and_a_redrive() {
    for run in over_seeds(|seed| Traffic::outage(seed).run(Line::Side)) {
        assert_eq!((run.never_done, run.handed_back), (0, 0));
        assert!(run.diverted > 2500);
    }
    assert!(Traffic::outage(1).run(Line::Main).never_done > 2500);
}

#[test]
#[ignore = "long: run scripts/test-long"]
fn table() {
    let runs = over_seeds(|seed| downstream::table(seed, true));
    assert!(runs.iter().all(|run| run.done == 3000));
    at_most("time", mean(&runs, |run| run.seconds) / 29.0, 1.10);
    at_most("requests a call", mean(&runs, |run| run.requests_per_call), 1.12);
}

/// One seed has 28,000 invocations, and the benchmark runs all ten.
#[test]
#[ignore = "long: run scripts/test-long"]
fn sick_downstream() {
    for sickness in [Sickness::Table, Sickness::Http] {
        let [guarded, baseline] =
            [true, false].map(|guarded| downstream::sick_downstream(1, sickness, guarded));
        at_most("concurrency held", guarded.mean_concurrency() / baseline.mean_concurrency(), 0.2);
        at_most("peak", guarded.peak_concurrency as f64 / baseline.peak_concurrency as f64, 2.0);
        at_most("seconds to full speed", guarded.seconds_to_full_speed, 5.0);
    }
}
