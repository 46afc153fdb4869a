//! The provider against other WebDAV servers.

use davkeep_testkit::Result;
use davkeep_tests::Peer;

use crate::conformance::{Listings, check};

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
fn boot_links_say_that_they_need_davkeep() -> Result {
    for peer in [Peer::prepare().apache(), Peer::prepare().nginx(true), Peer::prepare().rclone()] {
        for scenario in ["boot-link", "boot-lease"] {
            crate::conformance::bed_for(scenario, &peer.provider())?
                .step([])
                .failing()
                .apply()?
                .assert_error("need a davkeep server");
        }
    }
    Ok(())
}
