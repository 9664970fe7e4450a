//! The tables for services with no clean limit.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::scenario::worlds::{self, Comparison, Model, World};
use crate::scenario::{downstream, mean, over_seeds, sdk_clients};

/// The rules were not tuned on these.
const RANDOM_SEEDS: Range<u64> = 10_000..12_000;

const COLUMNS: &str = "Done, plain | sideline | Median ms, plain | sideline | Requests for each done, plain | sideline";
const ALIGNMENT: &str = "--: | --: | --: | --: | --: | --:";

pub fn print(wanted: impl Fn(&str) -> bool) {
    if wanted("worlds") {
        println!("\n| World | {COLUMNS} |\n| --- | {ALIGNMENT} |");
        let proxy = ("2,000 at once, and a bare 503 above 50", worlds::shedding_proxy(1));
        for (name, world) in worlds::named(1) {
            let [guarded, plain] = [true, false].map(|guarded| sdk_clients::play(&world, guarded));
            println!("| {name} | {} |", Comparison { world, guarded, plain });
        }
        println!("| {} | {} |", proxy.0, Comparison::of_models(proxy.1));
        let uneven = Comparison::of_models(worlds::uneven_network(1, 500));
        println!("| 10,000 at once on 500 slots, with uneven round trips | {uneven} |");
    }
    if wanted("functions") {
        functions();
    }
    if wanted("brown-out") {
        brown_out();
    }
    if wanted("random") {
        random("sideline", worlds::random, Model::Guarded);
        random("sideline, not told the timeout", worlds::random, Model::Untold);
        random("the plain SDK again", worlds::random, Model::PlainAgain);
        random("sideline, bursts alone", worlds::random_burst, Model::Guarded);
    }
}

fn functions() {
    println!(
        "\n| World | Requests | Failed, plain | sideline | Seconds billed, plain | sideline |"
    );
    println!("| --- | --: | --: | --: | --: | --: |");
    for (name, trouble) in downstream::TROUBLES {
        let [plain, guarded] =
            [false, true].map(|with| over_seeds(|seed| trouble.play(seed, with)));
        let all = mean(&plain, |run| run.all as f64);
        let failed = [&plain, &guarded].map(|runs| mean(runs, |run| run.failed as f64));
        let billed = [&plain, &guarded].map(|runs| mean(runs, |run| run.billed_seconds));
        print!("| {name} | {all:.0} | {:.1} | {:.1} ", failed[0], failed[1]);
        println!("| {:.0} | {:.0} |", billed[0], billed[1]);
    }
}

fn brown_out() {
    let cells = |shares: Vec<f64>| {
        let worst = shares.iter().copied().fold(f64::INFINITY, f64::min);
        format!("{:.1}% | {:.1}%", 100.0 * mean(&shares, |share| *share), 100.0 * worst)
    };
    println!(
        "\n| Median ms | Load | Plain SDK | sideline | Its worst seed |\n| --: | --: | --: | --: | --: |"
    );
    for (median, load) in [(0.02, 2.0), (0.1, 2.0), (0.2, 2.0), (0.35, 2.0), (0.2, 1.2), (0.2, 5.0)]
    {
        let [plain, guarded] = [Model::Plain, Model::Guarded].map(|model| {
            over_seeds(|seed| {
                let world = worlds::brown_out(seed, median, load);
                model.play(&world).done() / Model::Semaphore(20).play(&world).done()
            })
        });
        let plain = 100.0 * mean(&plain, |share| *share);
        println!("| {:.0} | {load} | {plain:.0}% | {} |", 1e3 * median, cells(guarded));
    }
    type Draw = fn(u64, f64) -> World;
    let draws: [(_, Draw); _] =
        [("steady", worlds::slow_but_healthy), ("in bursts", worlds::slow_bursts)];
    for ((name, draw), slowdown) in
        draws.into_iter().flat_map(|draw| [5.0, 15.0, 30.0, 50.0].map(|by| (draw, by)))
    {
        let play = |seed| Comparison::of_models(draw(seed, slowdown));
        println!(
            "{name}, {slowdown} times as slow: {}",
            cells(over_seeds(|seed| play(seed).completions()))
        );
    }
}

fn random(name: &str, draw: fn(u64) -> World, model: Model) {
    let play = |seed| {
        let world = draw(seed);
        let run =
            Comparison { guarded: model.play(&world), plain: Model::Plain.play(&world), world };
        (run.completions(), run.miss(), format!("| {seed} | {run} |"))
    };
    let shares = over_seeds(|share| {
        RANDOM_SEEDS.filter(|seed| seed % 10 == share % 10).map(play).collect::<Vec<_>>()
    });
    let mut runs: Vec<_> = shares.into_iter().flatten().collect();
    runs.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut misses = BTreeMap::new();
    for miss in runs.iter().filter_map(|run| run.1) {
        *misses.entry(miss).or_insert(0) += 1;
    }
    let under = runs.iter().filter(|run| run.0 < 0.9).count();
    let more = runs.iter().filter(|run| run.0 >= 1.05).count();
    println!(
        "\n{name}: of {}, {under} complete under 90% and {more} over 105%. Missed: {misses:?}",
        runs.len()
    );
    println!("| Seed | {COLUMNS} |\n| --: | {ALIGNMENT} |");
    runs.iter().take(5).for_each(|run| println!("{}", run.2));
}
