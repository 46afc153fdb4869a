//! The provider against other WebDAV servers.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use davkeep_testkit::{Cli, Result};
use davkeep_tests::{Fails, Peer, builder, tools};

use crate::conformance::{Listings, check};
use crate::remote_host::bed_for;

#[test]
#[ignore = "run by make interop"]
fn apache_conforms() -> Result {
    let peer = Peer::prepare().apache();
    check(&peer.provider(), Listings::Complete)
}

#[test]
#[ignore = "run by make interop"]
fn nginx_with_dav_ext_conforms() -> Result {
    let peer = Peer::prepare().nginx(true);
    check(&peer.provider(), Listings::WithoutDotFiles)
}

#[test]
#[ignore = "run by make interop"]
fn plain_nginx_conforms() -> Result {
    let peer = Peer::prepare().nginx(false);
    check(&peer.provider(), Listings::Unsupported)
}

#[test]
#[ignore = "run by make interop"]
fn rclone_conforms() -> Result {
    let peer = Peer::prepare().rclone();
    check(&peer.provider(), Listings::Complete)
}

#[test]
#[ignore = "run by make interop"]
fn seaweedfs_behind_caddy_conforms() -> Result {
    let peer = Peer::prepare().seaweedfs_behind_caddy();
    check(&peer.provider(), Listings::Complete)
}

#[test]
#[ignore = "run by make interop"]
fn boot_links_and_identities_say_that_they_need_davkeep() -> Result {
    for peer in [
        Peer::prepare().apache(),
        Peer::prepare().nginx(true),
        Peer::prepare().rclone(),
    ] {
        for scenario in ["boot-link", "boot-lease", "identity"] {
            bed_for(scenario, &peer.provider())?
                .step([])
                .apply_fails("need a davkeep server")?;
        }
    }
    Ok(())
}

#[test]
#[ignore = "run by make interop"]
fn a_directory_with_an_unlisted_link_is_left_with_a_warning() -> Result {
    for peer in [Peer::prepare().apache(), Peer::prepare().rclone()] {
        let bed = bed_for("directory", &peer.provider())?;
        bed.apply([])?;
        symlink("/absent", peer.root().join("a/b/link"))?;
        bed.destroy([])?.assert_warning("such as a symbolic link");
        assert!(peer.root().join("a/b/link").is_symlink());
    }
    Ok(())
}

#[test]
#[ignore = "run by make interop"]
fn settings_of_apache_that_stand_in_the_way_are_named() -> Result {
    let module =
        |name| format!("LoadModule {name}_module /usr/lib/apache2/modules/mod_{name}.so\n");
    let digest = ["authn_core", "authn_file", "authz_user", "auth_digest"]
        .map(module)
        .concat()
        + "<Location />\nAuthType Digest\nAuthName files\nAuthUserFile /dev/null\n\
             Require valid-user\n</Location>";
    for (setting, reason) in [
        (
            "<Location />\nSSLVerifyClient require\n</Location>",
            "SSLVerifyClient must stand in the virtual host",
        ),
        (&*digest, "asks for Digest authentication"),
    ] {
        let peer = Peer::prepare().apache_with(&[("SSLVerifyClient require", setting)]);
        bed_for("file", &peer.provider())?
            .step([("content", "x")])
            .apply_fails(reason)?;
    }

    let peer = Peer::prepare().apache();
    fs::create_dir(peer.root().join("in"))?;
    fs::set_permissions(peer.root().join("in"), fs::Permissions::from_mode(0o777))?;
    fs::write(peer.root().join("in/index.html"), "a page")?;
    bed_for("readers", &peer.provider())?
        .step([])
        .plan_fails("DirectoryIndex disabled")?;
    Ok(())
}

#[test]
#[ignore = "run by make interop"]
fn an_old_cli_and_too_much_inline_content_are_named() -> Result {
    let bed = builder("many")
        .cli(Cli::At(tools().join("bin/terraform-1.9")))
        .start()?;
    bed.step([("paths", r#"{ a = "/a" }"#)])
        .plan_fails("needs Terraform or OpenTofu 1.11")?;

    let bed = davkeep_tests::bed("many")?;
    bed.write("large", vec![b'x'; 130 << 20])?;
    bed.write(
        "main.tf",
        "resource \"remotefs_file\" \"it\" {\n path = \"/a\"\n inline_content = file(\"large\")\n}",
    )?;
    bed.step([])
        .env("TF_LOG", "")
        .plan_fails("larger than 128 MiB")?;
    Ok(())
}
