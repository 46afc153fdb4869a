//! Files over SFTP, against OpenSSH.

use std::fs;
use std::os::unix::fs::MetadataExt;

use davkeep_testkit::{Result, Secret};
use davkeep_tests::{Fails, Sshd, assert_contains, bed, eventually, names, repository};
use serde_json::json;

use crate::conformance::{Listings, check, reach};
use crate::provider::{IT, SALT};
use crate::remote_host::{RemoteHost, bed_for};

/// An account `deploy` with the password `open sesame`, which only sshd sees.
const ACCOUNTS: &str = "for name in passwd group; do cp /etc/$name $name; done
    echo 'deploy:x:4242:4242::/:/bin/false' >>passwd; echo 'app:x:4343:' >>group
    echo \"deploy:$(echo 'open sesame' | openssl passwd -6 -stdin):20000::::::\" >shadow
    echo 'root:*:20000::::::' >>shadow
    for name in passwd group shadow; do mount --bind $name /etc/$name; done";

fn attributes(sshd: &Sshd, path: &str) -> (u32, u32, u32) {
    let found = fs::metadata(sshd.path(path)).unwrap();
    (found.mode() & 0o7777, found.uid(), found.gid())
}

#[test]
#[ignore = "run by make interop"]
fn openssh_conforms() -> Result {
    let sshd = Sshd::start();
    check(&sshd.provider(&json!({})), Listings::Complete)
}

#[test]
#[ignore = "run by make interop"]
fn a_server_without_openssh_extensions_conforms() -> Result {
    let sshd = Sshd::prepare().serve(
        "Subsystem sftp internal-sftp -P posix-rename,fsync,limits",
        "",
    );
    check(&sshd.provider(&json!({})), Listings::Complete)?;
    assert_eq!(sshd.shell("find root -name '.remotefs*'"), "");
    Ok(())
}

#[test]
#[ignore = "run by make interop"]
fn the_example_sets_modes_and_repairs_them() -> Result {
    let sshd = Sshd::start();
    let bed = bed(repository().join("examples/sftp").to_str().unwrap())?;
    bed.set_var("host", sshd.block(&json!({})).to_string())
        .apply([])?
        .assert_no_warnings();
    let modes = || {
        ["root/app", "root/app/config.toml", "root/app/token"].map(|path| attributes(&sshd, path).0)
    };
    assert_eq!(modes(), [0o750, 0o640, 0o600]);

    sshd.shell("chmod 777 root/app");
    bed.apply([])?.assert_updates("remotefs_directory.app");
    assert_eq!(modes(), [0o750, 0o640, 0o600]);
    bed.assert_nowhere_stored(Secret::from(fs::read(sshd.path("root/app/token"))?).with_digests());
    bed.destroy([])?;
    assert!(names(sshd.path("root")).is_empty());
    Ok(())
}

#[test]
#[ignore = "run by make interop"]
fn mode_and_owner_are_applied_repaired_and_kept() -> Result {
    let sshd = Sshd::prepare().serve("", ACCOUNTS);
    let bed = bed_for("file", &sshd.provider(&json!({})))?;
    let wanted = [
        ("permissions", "640"),
        ("owner", r#"{ name = "deploy" }"#),
        ("group", r#"{ name = "app" }"#),
    ];
    bed.set_var("content", "first").apply(wanted)?;
    assert_eq!(attributes(&sshd, "root/file"), (0o640, 4242, 4343));
    bed.step(wanted)
        .var("permissions", "0o640")
        .plan()?
        .assert_empty();

    let inode = fs::metadata(sshd.path("root/file"))?.ino();
    sshd.shell("chmod 666 root/file; chown 1:2 root/file");
    assert_contains(
        bed.plan(wanted)?.difference(),
        "permissions: \"0666\" -> \"640\"",
    );
    bed.apply(wanted)?.assert_updates(IT);
    assert_eq!(
        (
            attributes(&sshd, "root/file"),
            fs::metadata(sshd.path("root/file"))?.ino()
        ),
        ((0o640, 4242, 4343), inode)
    );

    bed.set_var("content", "second").apply([])?;
    assert_eq!(
        (
            attributes(&sshd, "root/file"),
            fs::read(sshd.path("root/file"))?
        ),
        ((0o640, 4242, 4343), b"second".to_vec())
    );
    bed.apply([("salt", SALT), ("owner", "{ uid = 7 }")])?;
    assert_eq!(attributes(&sshd, "root/file"), (0o600, 7, 4343));
    bed.step([("owner", r#"{ name = "nobody-here" }"#)])
        .apply_fails("owner = { uid")?;

    bed.apply(wanted)?;
    sshd.shell("cat /etc/passwd >passwd");
    bed.destroy([])?;
    assert!(!sshd.path("root/file").exists());
    Ok(())
}

#[test]
#[ignore = "run by make interop"]
fn a_chrooted_account_works_and_a_failed_write_leaves_the_old_file_alone() -> Result {
    let mounts = format!(
        "{ACCOUNTS}; mount -t tmpfs -o size=1m,mode=755 none /mnt; install -do 4242 /mnt/data"
    );
    let sshd = Sshd::prepare().serve("ChrootDirectory /mnt\nForceCommand internal-sftp", &mounts);
    let login = |password: &str| {
        sshd.provider(&json!({
            "username": "deploy",
            "password": password,
            "private_key_path": null,
            "base_path": "/data",
        }))
    };
    assert_contains(
        reach(&login("wrong")).unwrap_err(),
        "refused the password for the user \"deploy\"",
    );

    let bed = bed_for("file", &login("open sesame"))?;
    bed.apply([("content", "old")])?;
    bed.write("large", vec![0; 3 << 20])?;
    for (vars, reason) in [
        (
            [("content", "new"), ("owner", r#"{ name = "deploy" }"#)],
            "Give the number instead",
        ),
        (
            [("content", "new"), ("owner", "{ uid = 0 }")],
            "permission denied",
        ),
        (
            [("local_file", "large"), ("keep", "false")],
            "the disk is full",
        ),
    ] {
        bed.step(vars).apply_fails(reason)?;
    }
    let host = RemoteHost::new(&login("open sesame"));
    assert_eq!(
        (host.read("/file").unwrap(), host.names("/")),
        (Some(b"old".to_vec()), vec!["file".to_owned()])
    );
    Ok(())
}

#[test]
#[ignore = "run by make interop"]
fn a_rewrite_says_when_it_cannot_keep_the_owner() {
    let sshd = Sshd::prepare().serve("", ACCOUNTS);
    sshd.shell(
        "cd root; chmod 777 .; echo old | tee theirs their-group; chmod 664 *
         chown 7:4242 theirs; chown 4242:4343 their-group",
    );
    let host = RemoteHost::new(&sshd.provider(
        &json!({ "username": "deploy", "password": "open sesame", "private_key_path": null }),
    ));
    assert_contains(
        host.write("/theirs", "new").unwrap_err().cause,
        "cannot keep the owner (uid 7, gid 4242)",
    );
    assert_contains(
        host.write("/their-group", "new").unwrap_err().cause,
        "cannot keep the owner (uid 4242, gid 4343)",
    );
    assert_eq!(
        sshd.shell("cd root; ls -A; cat *"),
        "their-group\ntheirs\nold\nold\n"
    );

    sshd.shell("chmod 200 root/their-group");
    assert_contains(
        host.read("/their-group").unwrap_err().cause,
        "permission denied",
    );
}

#[test]
#[ignore = "run by make interop"]
fn two_hundred_files_share_one_connection() -> Result {
    let sshd = Sshd::start();
    let bed = bed_for("many", &sshd.provider(&json!({ "max_retries": 0 })))?;
    let paths: serde_json::Map<_, _> = (0..200)
        .map(|index| (index.to_string(), json!(format!("/new/{index}"))))
        .collect();
    bed.step([("paths", &*json!(paths).to_string())])
        .arg("-parallelism=50")
        .without_empty_plan_check()
        .apply()?;
    assert_eq!(
        (
            names(sshd.path("root/new")).len(),
            sshd.log().matches("Accepted publickey").count()
        ),
        (200, 1)
    );
    Ok(())
}

#[test]
#[ignore = "run by make interop"]
fn an_upload_is_private_survives_a_dropped_connection_and_is_cleared_after_ctrl_c() -> Result {
    let sshd = Sshd::start();
    let bed = bed_for("file", &sshd.provider(&json!({})))?;
    fs::File::create(bed.path("large"))?.set_len(200 << 20)?;
    let temporary = || {
        eventually("the upload has begun", || {
            names(sshd.path("root"))
                .iter()
                .any(|name| name.starts_with(".remotefs"))
        });
        format!("root/{}", names(sshd.path("root"))[0])
    };

    let running = bed.step([("local_file", "large")]).start_apply()?;
    assert_eq!(attributes(&sshd, &temporary()).0, 0o600);
    running.interrupt()?.assert_error("interrupted");
    assert!(names(sshd.path("root")).is_empty());

    let running = bed.step([("local_file", "large")]).start_apply()?;
    temporary();
    sshd.drop_connections();
    assert!(running.wait()?.succeeded());
    assert_eq!(
        (
            names(sshd.path("root")),
            sshd.log().matches("Accepted publickey").count()
        ),
        (vec!["file".to_owned()], 3)
    );
    assert_eq!(fs::metadata(sshd.path("root/file"))?.len(), 200 << 20);
    Ok(())
}

#[test]
#[ignore = "run by make interop"]
fn readers_and_imports_work_over_sftp() -> Result {
    let sshd = Sshd::start();
    sshd.shell(
        "cd root; mkdir in conf; echo text >'in/text é.txt'; echo >in/bytes; \
         echo the secret one | tee secret 'conf/the secret' conf/same conf/other",
    );
    let bed = bed_for("readers", &sshd.provider(&json!({})))?;
    bed.apply([])?;
    bed.state()?
        .assert_attribute("data.remotefs_file.text", "content", "text\n");
    assert_eq!(
        bed.state()?
            .attribute("data.remotefs_directory.in", "entries")[1]["size"],
        5
    );
    assert_eq!(
        fs::read_to_string(sshd.path("root/copy"))?,
        "the secret one\n"
    );

    let bed = bed_for("import", &sshd.provider(&json!({})))?;
    bed.overlay(davkeep_tests::scenario("import-blocks"))?;
    bed.apply([(
        "url",
        &*format!(
            "sftp://127.0.0.1:{}{}",
            sshd.port,
            sshd.path("root").display()
        ),
    )])?;
    assert_eq!(
        sshd.shell("cd root/conf; cat 'the secret' other"),
        "the secret one\nas configured"
    );
    Ok(())
}

#[test]
#[ignore = "run by make interop"]
fn a_file_moves_between_webdav_and_sftp_with_named_credentials() -> Result {
    let sshd = Sshd::start();
    let bed = bed("file")?;
    let key = fs::read_to_string(sshd.path("client"))?;
    bed.set_var("content", "x")
        .set_var(
            "credentials",
            json!({ "ssh": { "username": sshd.user, "private_key": key } }).to_string(),
        )
        .apply([])?;

    let own = sshd
        .block(&json!({ "username": null, "private_key_path": null, "credentials": "ssh" }))
        .to_string();
    bed.apply([("sftp", &*own)])?.assert_replaces(IT);
    assert!(sshd.path("root/file").exists() && !bed.server().exists("/file"));
    bed.plan([("sftp", &*own.replace("/root\"", "//root/\""))])?
        .assert_empty();
    bed.destroy([])?;
    assert!(!sshd.path("root/file").exists());
    bed.assert_nowhere_stored(key.lines().nth(3).unwrap());
    Ok(())
}

#[test]
#[ignore = "run by make interop"]
fn a_mode_that_cannot_be_read_back_gives_a_warning_and_blocks_nothing() -> Result {
    let sshd = Sshd::prepare().serve("ForceCommand internal-sftp", ACCOUNTS);
    sshd.shell("chown 4242 root");
    let login =
        json!({ "username": "deploy", "password": "open sesame", "private_key_path": null });
    let bed = bed_for("file", &sshd.provider(&login))?;
    bed.set_var("content", "x")
        .set_var("permissions", "0200")
        .apply([])?
        .assert_warning("only root can read");
    bed.plan([])?
        .assert_empty()
        .assert_warning("cannot be read back");
    bed.destroy([])?;
    assert!(names(sshd.path("root")).is_empty());
    Ok(())
}

#[test]
#[ignore = "run by make interop"]
fn a_replacement_with_an_unknown_owner_keeps_the_old_file() -> Result {
    let sshd = Sshd::start();
    let bed = bed_for("file", &sshd.provider(&json!({})))?;
    bed.set_var("content", "old").apply([("round", "1")])?;
    let failed = bed
        .step([("round", "2"), ("owner", r#"{ name = "nobody-here" }"#)])
        .apply_fails("nobody-here")?;
    failed.assert_warning("has no \"nobody-here\"");
    assert_eq!(fs::read_to_string(sshd.path("root/file"))?, "old");
    Ok(())
}
