//! Random histories through the real CLIs, each beside a model of what must hold.

mod configuration;
mod one_file;
mod workspace;

use std::cell::Cell;

use davkeep_testkit::Result;
use davkeep_tests::setting;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

#[derive(Clone, Copy, PartialEq)]
enum Protocol {
    Webdav,
    Sftp,
}

/// `DAVKEEP_CASES` replaces `cases`. `offset` gives each test other histories from one seed.
fn check_histories<E: std::fmt::Debug>(
    histories: impl Strategy<Value = Vec<E>>,
    cases: u64,
    offset: u64,
    replay: impl Fn(Vec<E>) -> Result,
) {
    let cases = setting("DAVKEEP_CASES", cases) as u32;
    let mut runner = TestRunner::new(Config {
        cases,
        rng_seed: RngSeed::Fixed(setting("DAVKEEP_SEED", 1) + offset),
        max_shrink_iters: setting("DAVKEEP_SHRINKS", 40) as u32,
        failure_persistence: None,
        ..Config::default()
    });
    let steps = Cell::new(0);
    let outcome = runner.run(&histories, |history| {
        steps.set(steps.get() + history.len());
        replay(history).map_err(|error| TestCaseError::fail(error.to_string()))
    });
    if let Err(failure) = outcome {
        panic!("{failure}");
    }
    println!("{cases} histories, {} steps", steps.get());
}
