//! A released program may pass these settings into `catch_unwind`. A new field could prevent that.

use std::panic::catch_unwind;

use davkeep_testkit::{Bed, Fault};

#[test]
fn builders_and_faults_can_enter_catch_unwind() {
    let settings = (
        davkeep::Server::builder(),
        Bed::builder("file"),
        Fault::status(503),
    );
    let by_reference = catch_unwind(|| format!("{settings:?}")).unwrap();
    let by_value = catch_unwind(move || format!("{settings:?}")).unwrap();
    assert_eq!(by_reference, by_value);
}
