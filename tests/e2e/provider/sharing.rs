//! One secret in several files, and several resources at one path.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use davkeep_testkit::{Bed, Fault, Result, Secret, every_cli};
use davkeep_tests::{Fails, bed, builder, mode};

every_cli!(
    a_file_that_reads_the_origin_follows_an_edit_and_a_rotation,
    a_read_without_revision_waits_for_the_write,
);

fn a_file_that_reads_the_origin_follows_an_edit_and_a_rotation() -> Result {
    let bed = bed("one-secret")?;
    let mut passwords = Vec::new();
    for (rotation, log) in [("1", "info"), ("1", "debug"), ("2", "debug")] {
        bed.apply([("rotation", rotation), ("log", log)])?
            .assert_no_warnings();
        let password = bed.server().read_text("/origin/db")?;
        let env = bed.server().read_text("/shared/app/env")?;
        assert_eq!(env, format!("LOG={log}\nDB_PASSWORD={password}\n"));
        assert_eq!(mode(bed.server().path("/shared/app/env")), "0600");
        bed.assert_nowhere_stored(Secret::from(env).with_digests());
        passwords.push(password);
    }
    assert_eq!(passwords[0], passwords[1]);
    assert_ne!(passwords[1], passwords[2]);
    Ok(())
}

fn assert_refused(bed: &Bed, versions: &str) -> Result {
    bed.step([("versions", versions)])
        .plan_fails("keeps its old one")?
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
    bed.step([("versions", both)]).apply_fails("413")?;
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
        .plan_fails(&url)?;

    bed.apply([("paths", r#"{ a = "/file", b = "/other" }"#)])?;
    bed.step([("paths", r#"{ a = "/file", b = "/file" }"#)])
        .apply_fails(&url)?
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

fn one_secret_with(from: &str, to: &str) -> Result<Bed> {
    let bed = bed("one-secret")?;
    let config = fs::read_to_string(bed.path("main.tf"))?;
    assert!(config.contains(from));
    bed.write("main.tf", config.replace(from, to))?;
    Ok(bed)
}

fn a_read_without_revision_waits_for_the_write() -> Result {
    let bed = one_secret_with("revision = remotefs_file.db.revision", "")?;
    for rotation in ["1", "2"] {
        bed.apply([("rotation", rotation)])?;
        let password = bed.server().read_text("/origin/db")?;
        assert!(
            bed.server()
                .read_text("/shared/app/env")?
                .contains(&password)
        );
    }
    Ok(())
}

#[test]
fn a_tracked_file_may_not_take_the_generated_value_of_a_pinned_one() -> Result {
    let bed = one_secret_with("remotefs_file.db.content", "random_password.db.result")?;
    bed.step([]).without_empty_plan_check().apply()?;
    bed.step([]).plan_fails("/origin/db keeps its old one")?;
    Ok(())
}

#[test]
fn a_pinned_copy_that_has_missed_a_rotation_warns() -> Result {
    let path = r#"path           = "/shared/app/env""#;
    let bed = one_secret_with(path, &format!("{path}\ncontent_version = 1"))?;
    bed.apply([])?;
    bed.plan([])?.assert_no_warnings();
    bed.set_var("rotation", "2").apply([])?;
    bed.plan([])?
        .assert_warning("does not follow the file that it reads");
    Ok(())
}

#[test]
fn a_secret_inside_a_longer_base64_text_gets_a_secrets_mode() -> Result {
    let read = "ephemeral.remotefs_file.db.content";
    let bed = one_secret_with(read, &format!(r#"base64encode("u:${{{read}}}!")"#))?;
    bed.apply([])?;
    assert_eq!(mode(bed.server().path("/shared/app/env")), "0600");
    Ok(())
}

#[test]
fn a_secret_inside_a_url_gets_a_secrets_mode() -> Result {
    let read = "ephemeral.remotefs_file.db.content";
    let bed = one_secret_with(read, &format!("urlencode({read})"))?;
    let config = fs::read_to_string(bed.path("main.tf"))?;
    let password = "ephemeral.random_password.db.result";
    bed.write("main.tf", config.replace(password, r#""a b*c~d/é-_.@""#))?;
    bed.apply([])?;
    assert_eq!(mode(bed.server().path("/shared/app/env")), "0600");
    Ok(())
}

#[test]
fn a_public_file_becomes_private_when_a_secret_is_added() -> Result {
    let read = "ephemeral.remotefs_file.db.content";
    let bed = one_secret_with(read, &format!(r#"var.log == "info" ? "none" : {read}"#))?;
    let env = bed.server().path("/shared/app/env");
    bed.apply([])?;
    fs::set_permissions(&env, fs::Permissions::from_mode(0o644))?;
    bed.apply([("log", "debug")])?;
    assert_eq!(mode(&env), "0600");
    Ok(())
}
