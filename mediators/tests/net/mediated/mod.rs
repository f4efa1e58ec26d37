//! The NIC mediator, under a guest's own driver.

mod card;
mod fence;
mod offloads;
mod sharing;

use lostwax_sim::net::Model;
use lostwax_sim::net::mediated::driver::{Driver, Format};
use lostwax_sim::net::mediated::frames::rules;
use lostwax_sim::net::mediated::{Bench, hostile};

fn fenced(model: Model, format: Format) -> Driver {
    Driver::load(Bench::fenced(model, rules()), format)
}

fn guest() -> Driver {
    fenced(Model::E1000e, Format::Extended)
}

#[test]
fn a_hostile_guest_gets_nothing_past_its_fence() {
    for seed in 0..150 {
        let mut input = vec![0; 3000];
        fastrand::Rng::with_seed(seed).fill(&mut input);
        println!("seed {seed}");
        hostile::run(&input);
    }
}
