//! The testkit calls a plan empty when the CLI does.

use std::panic::{AssertUnwindSafe, catch_unwind};

use davkeep_testkit::{Bed, Result, every_cli};
use davkeep_tests::{assert_contains, bed};

every_cli!(
    a_changing_output_is_a_change,
    the_read_of_a_check_block_is_no_change
);

/// Whether `assert_empty` passes, and the status of `plan -detailed-exitcode`.
fn verdicts(bed: &Bed, vars: &[(&str, &str)]) -> Result<(bool, Option<i32>)> {
    let plan = bed.plan(vars.to_vec())?;
    let is_empty = catch_unwind(AssertUnwindSafe(|| plan.assert_empty())).is_ok();
    Ok((
        is_empty,
        bed.step(vars.to_vec())
            .may_fail()
            .run(["plan", "-detailed-exitcode"])?
            .code,
    ))
}

fn a_changing_output_is_a_change() -> Result {
    let bed = bed("unsettled")?;
    assert_contains(bed.apply([]).unwrap_err().to_string(), "output.it: \"");
    assert_eq!(verdicts(&bed, &[])?, (false, Some(2)));

    bed.apply([("value", "settled")])?;
    assert_eq!(verdicts(&bed, &[("value", "settled")])?, (true, Some(0)));

    bed.write("main.tf", "")?;
    assert_eq!(verdicts(&bed, &[])?, (false, Some(2)));
    Ok(())
}

fn the_read_of_a_check_block_is_no_change() -> Result {
    let bed = bed("checked")?;
    bed.apply([])?;
    // The one case where the two differ: the CLI counts the read, so its status could never be 0.
    assert_eq!(verdicts(&bed, &[])?, (true, Some(2)));
    assert_eq!(verdicts(&bed, &[("input", "second")])?, (false, Some(2)));
    assert_eq!(verdicts(&bed, &[("output", "second")])?, (false, Some(2)));
    Ok(())
}
