//! One secret in several files, and several resources at one path.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use davkeep_testkit::{Bed, Fault, Result, Secret, every_cli};
use davkeep_tests::{bed, builder};

every_cli!(a_file_that_reads_the_origin_follows_an_edit_and_a_rotation);

fn a_file_that_reads_the_origin_follows_an_edit_and_a_rotation() -> Result {
    let bed = bed("one-secret")?;
    let mut passwords = Vec::new();
    for (rotation, log) in [("1", "info"), ("1", "debug"), ("2", "debug")] {
        bed.apply([("rotation", rotation), ("log", log)])?
            .assert_no_warnings();
        let password = bed.server().read_text("/origin/db")?;
        let env = bed.server().read_text("/shared/app/env")?;
        assert_eq!(env, format!("LOG={log}\nDB_PASSWORD={password}\n"));
        let metadata = fs::metadata(bed.server().path("/shared/app/env"))?;
        assert_eq!(metadata.permissions().mode() & 0o777, 0o600);
        bed.assert_nowhere_stored(Secret::from(env).with_digests());
        passwords.push(password);
    }
    assert_eq!(passwords[0], passwords[1]);
    assert_ne!(passwords[1], passwords[2]);
    Ok(())
}

fn assert_refused(bed: &Bed, versions: &str) -> Result {
    bed.step([("versions", versions)])
        .failing()
        .plan()?
        .assert_error("keeps its old one")
        .assert_error("/bare")
        .assert_error("/env")
        .assert_error("ephemeral \"remotefs_file\"")
        .assert_error("-refresh=false");
    Ok(())
}

#[test]
fn a_plan_that_would_split_a_generated_secret_fails() -> Result {
    let bed = builder("two-pinned").intercept().start()?;
    let both = "{ bare = 1, env = 1 }";
    bed.wire().inject(Fault::status(413).on("PUT").at("/env"));
    bed.step([("versions", both)]).failing().apply()?;
    assert_refused(&bed, both)?;

    bed.apply([("versions", "{ bare = 2, env = 2 }")])?;
    assert_refused(&bed, "{ bare = 3, env = 2 }")?;
    assert_refused(&bed, "{ bare = 2, env = 3 }")?;
    bed.server().remove("/bare")?;
    assert_refused(&bed, "{ bare = 2, env = 2 }")?;

    bed.step([("versions", "{ bare = 2, env = 2 }")])
        .arg("-refresh=false")
        .destroy()?;
    assert!(!bed.server().exists("/env"));
    Ok(())
}

#[test]
fn a_supplied_secret_that_has_not_changed_may_get_another_copy() -> Result {
    let bed = bed("two-pinned")?;
    bed.set_var("supplied", "a password that is long enough")
        .apply([("versions", "{ bare = 1 }")])?;
    bed.apply([("versions", "{ bare = 1, env = 1 }")])?;

    bed.set_var("supplied", "another one that is long enough");
    assert_refused(&bed, "{ bare = 2, env = 1 }")
}

#[test]
fn two_files_with_one_path_and_other_content_fail_the_plan() -> Result {
    let bed = bed("many")?;
    let url = format!("two resources write {}/file", bed.server().url());
    bed.step([("paths", r#"{ a = "/file", b = "file" }"#)])
        .failing()
        .plan()?
        .assert_error(&url);

    bed.apply([("paths", r#"{ a = "/file", b = "/other" }"#)])?;
    bed.step([("paths", r#"{ a = "/file", b = "/file" }"#)])
        .failing()
        .apply()?
        .assert_error(&url)
        .assert_error("-refresh=false");
    assert_eq!(bed.server().read_text("/file")?, "a");
    Ok(())
}

#[test]
fn a_file_that_is_imported_under_a_new_name_outlives_the_old_resource() -> Result {
    let bed = builder("two-pinned").intercept().start()?;
    let config = fs::read_to_string(bed.path("main.tf"))?;
    bed.write("main.tf", config.replace("/${each.key}", "/file"))?;
    bed.apply([("versions", "{ a = 1 }")])?;
    let live = bed.server().read("/file")?;

    let import = "import {\n to = remotefs_file.each[\"b\"]\n id = \"/file\"\n}\n";
    bed.write("import.tf", import)?;
    bed.step([("versions", "{ b = 1 }")])
        .arg("-parallelism=1")
        .apply()?
        .assert_sent_no("DELETE");
    assert_eq!(bed.server().read("/file")?, live);
    Ok(())
}
