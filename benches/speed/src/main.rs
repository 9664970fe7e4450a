//! Prints what the crate costs, beside its peers, on a real clock. Needs valgrind.
//!
//! `speed calls sdk` prints only those tables. `speed --only CASE CALLS` just makes the calls, for a profiler.

mod calls;
mod case;
mod function;
mod queue;
mod retries;
mod sdk;
mod waiting;

fn main() {
    let args: Vec<_> = std::env::args().skip(1).collect();
    if let [flag, name, calls] = &args[..]
        && flag == "--only"
    {
        let all = [calls::CASES, retries::CASES.as_flattened(), sdk::CASES].concat();
        let case = all.iter().find(|case| case.name == name).expect("no such case");
        return (case.set_up)()(calls.parse().unwrap());
    }
    let tables: [(_, fn()); _] = [
        ("calls", calls::print),
        ("retries", retries::print),
        ("waiting", waiting::print),
        ("sdk", sdk::print),
        ("function", function::print),
    ];
    for (name, print) in tables {
        if args.is_empty() || args.iter().any(|wanted| wanted == name) {
            print();
            println!();
        }
    }
}
