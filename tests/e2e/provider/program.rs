//! The provider as a program.

use std::fs;
use std::process::Command;

use davkeep_testkit::{Cli, Result, every_cli};
use davkeep_tests::{
    Davkeep, Fails, assert_contains, bed, binary, builder, davkeep_in, point_at, run,
};
use rustix::process::Signal;

every_cli!(
    an_installed_provider_is_found_without_any_configuration,
    the_plugin_starts_with_a_long_tmpdir_and_without_tls
);

fn provider() -> Command {
    Command::new(binary("terraform-provider-remotefs"))
}

fn an_installed_provider_is_found_without_any_configuration() -> Result {
    let bed = builder("file").without_init().start()?;
    let home = tempfile::tempdir()?;
    run(provider().arg("install").env("HOME", home.path()));

    bed.set_env("HOME", home.path())
        .set_env("TF_CLI_CONFIG_FILE", "")
        .run(["init"])?;
    bed.apply([("content", "hello")])?;
    assert_eq!(bed.server().read_text("/file")?, "hello");
    Ok(())
}

fn the_plugin_starts_with_a_long_tmpdir_and_without_tls() -> Result {
    let bed = bed("file")?;
    let long = bed.path("a".repeat(150));
    fs::create_dir(&long)?;
    bed.step([("content", "hello")])
        .env("TMPDIR", long)
        .env("TF_DISABLE_PLUGIN_TLS", "1")
        .apply()?;
    assert_eq!(bed.server().read_text("/file")?, "hello");
    Ok(())
}

#[test]
fn a_plan_is_applied_under_another_run_on_the_same_root() -> Result {
    let bed = bed("file")?;
    bed.set_var("content", "hello");
    let folder = Davkeep::folder();
    let start = || {
        let flags = ["run", "--root", "files", "--ready-file", "ready.json"];
        let mut command = davkeep_in(folder.path(), &flags);
        let server = Davkeep::launch(folder.clone(), command.args(["--", "sleep", "600"]));
        point_at(&bed, &server);
        server
    };

    let mut server = start();
    let plan = bed.plan([])?;
    server.daemon.stop(Signal::TERM);

    let mut server = start();
    bed.step([]).apply_saved(&plan)?;
    server.daemon.stop(Signal::TERM);

    let mut server = start();
    bed.plan([])?.assert_empty();
    server.daemon.stop(Signal::TERM);
    assert_eq!(fs::read_to_string(server.path("files/file"))?, "hello");
    Ok(())
}

#[test]
fn replacing_another_build_needs_force() {
    let mirror = tempfile::tempdir().unwrap();
    let install = |flags: &[&str]| {
        provider()
            .args(["install", "--dir"])
            .arg(mirror.path())
            .args(flags)
            .output()
            .unwrap()
    };
    let printed = String::from_utf8(install(&[]).stdout).unwrap();
    let installed = printed
        .lines()
        .next()
        .unwrap()
        .strip_prefix("Installed ")
        .unwrap();
    assert_contains(install(&[]).stdout, "Already installed");

    fs::write(installed, "another build").unwrap();
    assert_contains(install(&[]).stderr, "--force");
    assert_eq!(fs::read(installed).unwrap(), b"another build");
    assert_contains(install(&["--force"]).stdout, ".terraform.lock.hcl");
    assert!(
        fs::read(installed).unwrap() == fs::read(binary("terraform-provider-remotefs")).unwrap()
    );
}

#[test]
fn a_person_who_runs_it_gets_help() {
    assert_contains(
        provider().output().unwrap().stderr,
        "terraform-provider-remotefs install",
    );
}

#[test]
fn opentofu_learns_that_there_are_no_functions() -> Result {
    let configuration = r#"resource "remotefs_directory" "it" { path = provider::remotefs::it() }"#;
    let bed = Cli::OpenTofu.run(|| super::blocks::bed_with(configuration))?;
    let plan = bed.step([]).plan_fails("Function not found in provider")?;
    assert!(!plan.stdout.contains("Unsupported plugin method"));
    Ok(())
}
