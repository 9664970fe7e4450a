//! Never worse than the plain SDK: services with no clean limit, each played both ways.

use crate::features::scenarios::at_most;
use crate::scenario::worlds::{self, Comparison, Model, World};
use crate::scenario::{downstream, mean, over_seeds, sdk_clients};

fn with_the_sdk(world: World) -> Comparison {
    let [guarded, plain] = [true, false].map(|is_guarded| sdk_clients::play(&world, is_guarded));
    Comparison { world, guarded, plain }
}

#[test]
#[ignore = "long: run scripts/test-long"]
fn the_named_worlds_meet_their_targets_through_the_real_sdk() {
    for (name, world) in worlds::named(1) {
        let comparison = with_the_sdk(world);
        println!("{name} | {comparison}");
        assert_eq!(comparison.miss(), None, "{name}: {comparison}");
        // The random worlds rely on this model of the SDK's retries. Jitter alone moves the figures
        // by some percent where a rival competes.
        let model = Model::Plain.play(&comparison.world);
        let off_by =
            |of: fn(&worlds::Played) -> f64| (of(&model) / of(&comparison.plain) - 1.0).abs();
        at_most(name, off_by(worlds::Played::done), 0.03);
        at_most(name, off_by(worlds::Played::requests_per_done), 0.06);
    }
}

#[test]
fn every_short_call_among_long_ones_is_done() {
    let (_, world) = worlds::named(1).pop().unwrap();
    let played = sdk_clients::play(&world, true);
    let short: Vec<_> = played.calls.iter().filter(|(call, _)| call.timeout.is_some()).collect();
    assert!(short.len() > 5 && short.iter().all(|(_, took)| took.is_some()));
}

#[test]
#[ignore = "long: run scripts/test-long"]
fn a_timeout_that_the_guard_is_not_told_of_loses_no_more_calls() {
    let is_steady = |world: &World| world.traffic.iter().all(|traffic| traffic.at_once == 0);
    for (name, world) in worlds::named(2).into_iter().filter(|(_, world)| is_steady(world)) {
        let [guarded, plain] = [Model::Untold, Model::Plain].map(|model| model.play(&world).done());
        at_most(name, 1.0 - guarded / plain, 0.02);
    }
}

/// The benchmark plays 2,000.
#[test]
#[ignore = "long: run scripts/test-long"]
fn random_worlds_meet_their_targets() {
    let mut misses = Vec::new();
    for seed in 0..100 {
        let comparison = Comparison::of_models(worlds::random(seed));
        assert!(comparison.completions() >= 0.9, "seed {seed}: {comparison}");
        misses.extend(comparison.miss().map(|miss| format!("seed {seed}, {miss}: {comparison}")));
    }
    assert!(misses.len() <= 3, "{misses:#?}");
}

#[test]
#[ignore = "long: run scripts/test-long"]
fn random_bursts_complete_more_than_with_the_plain_sdk() {
    let runs: Vec<_> =
        (0..50).map(|seed| Comparison::of_models(worlds::random_burst(seed))).collect();
    assert!(
        mean(&runs, |run| run.guarded.share_done()) > mean(&runs, |run| run.plain.share_done())
    );
    assert!(runs.iter().filter(|run| run.completions() < 0.98).count() <= 3);
}

#[test]
#[ignore = "long: run scripts/test-long"]
fn in_a_brown_out_it_completes_what_a_semaphore_of_the_right_size_does() {
    for median in [0.02, 0.1, 0.2] {
        let shares = over_seeds(|seed| {
            let world = worlds::brown_out(seed, median, 2.0);
            let [guarded, plain, semaphore] =
                [Model::Guarded, Model::Plain, Model::Semaphore(20)].map(|m| m.play(&world).done());
            assert!(plain < 0.2 * semaphore);
            guarded / semaphore
        });
        at_most("completions missed", 1.0 - mean(&shares, |share| *share), 0.1);
    }
}

#[test]
#[ignore = "long: run scripts/test-long"]
fn a_slow_but_healthy_target_loses_nothing() {
    for slowdown in [3.0, 10.0, 15.0] {
        let runs =
            over_seeds(|seed| Comparison::of_models(worlds::slow_but_healthy(seed, slowdown)));
        assert!(runs.iter().all(|run| run.completions() >= 1.0), "{slowdown} times as slow");
        let bursts = |seed| worlds::slow_bursts(seed, 2.0 * slowdown);
        let runs = over_seeds(|seed| Comparison::of_models(bursts(seed)));
        assert!(runs.iter().all(|run| run.completions() >= 0.99), "{slowdown} times, in bursts");
    }
}

#[test]
fn a_burst_drains_through_a_proxy_that_sheds_with_a_bare_503() {
    let run = Comparison::of_models(worlds::shedding_proxy(1));
    assert!(run.plain.share_done() < 0.1);
    assert_eq!(run.guarded.share_done(), 1.0);
    at_most("requests a call", run.guarded.requests_per_done(), 1.05);
}

#[test]
fn a_limit_is_found_although_answers_overtake_each_other() {
    for slots in [10, 50, 500] {
        let runs = over_seeds(|seed| Model::Guarded.play(&worlds::uneven_network(seed, slots)));
        assert!(runs.iter().all(|run| run.share_done() == 1.0));
        at_most("requests a call", mean(&runs, worlds::Played::requests_per_done), 1.3);
    }
}

#[test]
#[ignore = "long: run scripts/test-long"]
fn inside_a_function_no_more_requests_fail_than_with_the_plain_sdk() {
    for (name, trouble) in downstream::TROUBLES {
        let [guarded, plain] = [true, false].map(|guarded| trouble.play(1, guarded));
        println!("{name}: {guarded:?} {plain:?}");
        at_most(name, guarded.billed_seconds / plain.billed_seconds, 1.25);
        assert_eq!(guarded.all, plain.all);
        assert!(guarded.failed <= plain.failed, "{name}: {guarded:?}, and plain {plain:?}");
    }
}
