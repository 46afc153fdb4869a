//! What every back end must do, against every server: the `Remote` trait's promises, and the main
//! scenarios.

use davkeep_testkit::{Result, Secret};
use davkeep_tests::assert_contains;
use futures_util::future::try_join_all;
use serde_json::Value;
use terraform_provider_remotefs::connect;
use terraform_provider_remotefs::remote::{Content, Member, Read, Removal, WriteOptions};

use crate::provider::{AWKWARD, IT};
use crate::remote_host::{RemoteHost, at, bed_for};

/// How much a server's listings show. No client can make up for what they leave out.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Listings {
    Complete,
    WithoutDotFiles,
    Unsupported,
}

/// Makes one request with a provider block. An error comes back with its advice.
pub(crate) fn reach(provider: &Value) -> std::result::Result<(), String> {
    let remote = connect(provider.clone())?;
    let found = tokio::runtime::Runtime::new()
        .unwrap()
        .block_on(remote.stat(&at("/")));
    found
        .map(drop)
        .map_err(|error| format!("{}\n{}", error.cause, error.advice))
}

pub(crate) fn check(provider: &Value, listings: Listings) -> Result {
    let host = RemoteHost::new(provider);
    files_are_written_read_and_deleted(&host);
    a_version_never_hides_a_write(&host);
    files_and_directories_are_not_mistaken_for_each_other(&host);
    twenty_files_are_created_at_once_in_one_new_folder(&host);
    directories_are_listed_and_removed_only_when_empty(&host, listings);
    crate::provider::trees::a_tree_follows_its_source_on(provider, &host)?;
    the_main_scenarios_pass(provider, &host)
}

fn files_are_written_read_and_deleted(host: &RemoteHost) {
    let large: Vec<u8> = (0..1_500_000u32).flat_map(u32::to_le_bytes).collect();
    for (index, content) in [b"small".to_vec(), Vec::new(), large]
        .into_iter()
        .enumerate()
    {
        let path = format!("/files/{index}/deep/file");
        assert_eq!(
            (host.read(&path).unwrap(), host.is_directory(&path)),
            (None, None)
        );
        host.write(&path, content.clone()).unwrap();
        assert!(host.read(&path).unwrap() == Some(content), "{path}");
        host.write(&path, "x").unwrap();
        assert_eq!(
            (host.read(&path).unwrap(), host.is_directory(&path)),
            (Some(b"x".to_vec()), Some(false))
        );
        for _ in 0..2 {
            host.run(host.remote.delete(&at(&path))).unwrap();
        }
        assert_eq!(host.read(&path).unwrap(), None);
    }
    for name in AWKWARD {
        host.write(&format!("/names/{name}/{name}"), name).unwrap();
        assert_eq!(
            host.read(&format!("/names/{name}/{name}")).unwrap(),
            Some(name.into())
        );
    }

    let options = WriteOptions {
        create_only: true,
        ..Default::default()
    };
    let create = |text: &str| {
        host.run(
            host.remote
                .write(&at("/new/once"), &Content::from(Vec::from(text)), &options),
        )
    };
    create("first").unwrap();
    assert_contains(create("second").unwrap_err().cause, "already there");
    assert_eq!(host.read("/new/once").unwrap(), Some(b"first".to_vec()));
}

fn a_version_never_hides_a_write(host: &RemoteHost) {
    let read = |known: Option<&str>| {
        host.run(host.remote.read(&at("/version"), known, &mut Vec::new()))
            .unwrap()
    };
    for round in 10..30 {
        let written = host.write("/version", format!("{round}a")).unwrap();
        let Read::Downloaded(seen) = read(None) else {
            panic!("the file was just written")
        };
        host.write("/version", format!("{round}b")).unwrap();
        for known in [written, seen] {
            assert!(
                matches!(read(known.as_deref()), Read::Downloaded(_)),
                "round {round}"
            );
        }
    }
}

fn files_and_directories_are_not_mistaken_for_each_other(host: &RemoteHost) {
    host.write("/kinds/file", "kept").unwrap();
    assert_eq!(host.is_directory("/kinds"), Some(true));
    assert_contains(host.read("/kinds").unwrap_err().cause, "directory");
    assert_contains(host.write("/kinds", "x").unwrap_err().cause, "directory");
    assert_contains(
        host.run(host.remote.delete(&at("/kinds")))
            .unwrap_err()
            .cause,
        "directory",
    );
    assert_contains(
        host.run(host.remote.create_directory(&at("/kinds/file")))
            .unwrap_err()
            .cause,
        "a file is where",
    );
    assert_contains(
        host.write("/kinds/file/below", "x").unwrap_err().cause,
        "a file is where",
    );
    assert_ne!(
        host.run(host.remote.remove_directory(&at("/kinds/file")))
            .ok(),
        Some(Removal::Gone)
    );
    assert_eq!(host.read("/kinds/file").unwrap(), Some(b"kept".to_vec()));
}

fn twenty_files_are_created_at_once_in_one_new_folder(host: &RemoteHost) {
    let write = async |index: u8| {
        host.remote
            .write(
                &at(&format!("/twenty/new/{index}")),
                &Content::from(vec![index]),
                &WriteOptions::default(),
            )
            .await
    };
    host.run(try_join_all((0..20).map(write))).unwrap();
    assert!(
        (0..20)
            .all(|index| host.read(&format!("/twenty/new/{index}")).unwrap() == Some(vec![index]))
    );
}

fn directories_are_listed_and_removed_only_when_empty(host: &RemoteHost, listings: Listings) {
    let list = |path| host.run(host.remote.list(&at(path)));
    let remove = |path| host.run(host.remote.remove_directory(&at(path))).unwrap();
    for _ in 0..2 {
        host.run(host.remote.create_directory(&at("/tree/empty")))
            .unwrap();
    }
    host.write("/tree/a é&b", "four").unwrap();
    host.write("/dotted/.hidden", "kept").unwrap();

    if listings == Listings::Unsupported {
        assert_contains(list("/tree").unwrap_err().cause, "PROPFIND");
    } else {
        let member = |name: &str, size: Option<u64>| Member {
            name: name.to_owned(),
            is_directory: size.is_none(),
            size,
        };
        assert_eq!(
            list("/tree").unwrap(),
            Some(vec![member("a é&b", Some(4)), member("empty", None)])
        );
        let mut names = AWKWARD.to_vec();
        names.sort_unstable();
        assert_eq!(
            list("/names")
                .unwrap()
                .unwrap()
                .iter()
                .map(|member| &member.name)
                .collect::<Vec<_>>(),
            names
        );
        assert_eq!(list("/absent").unwrap(), None);
    }

    assert_eq!(remove("/absent"), Removal::Gone);
    assert!(remove("/tree") != Removal::Gone && remove("/dotted") != Removal::Gone);
    assert_eq!(
        host.read("/dotted/.hidden").unwrap(),
        Some(b"kept".to_vec())
    );
    let expected = if listings == Listings::Complete {
        (Removal::Gone, None)
    } else {
        (Removal::Unverifiable, Some(true))
    };
    assert_eq!(
        (remove("/tree/empty"), host.is_directory("/tree/empty")),
        expected
    );
}

fn the_main_scenarios_pass(provider: &Value, host: &RemoteHost) -> Result {
    let bed = bed_for("file", provider)?;
    let content = || {
        host.read("/main/file")
            .unwrap()
            .map(|bytes| String::from_utf8(bytes).unwrap())
    };
    bed.set_var("path", "/main/file")
        .apply([("content", "tracked 1")])?
        .assert_creates(IT);
    host.write("/main/file", "tracked 2").unwrap();
    bed.apply([("content", "tracked 1")])?.assert_updates(IT);
    assert_eq!(content().unwrap(), "tracked 1");

    bed.apply([("content", "a pinned secret"), ("round", "1")])?
        .assert_replaces(IT);
    bed.apply([("content", "another secret"), ("round", "1")])?
        .assert_empty();
    host.run(host.remote.delete(&at("/main/file"))).unwrap();
    bed.apply([("content", "another secret"), ("round", "1")])?
        .assert_creates(IT);
    assert_eq!(content().unwrap(), "another secret");
    bed.destroy([])?;
    assert_eq!(content(), None);
    bed.assert_nowhere_stored(Secret::from("another secret").with_digests());

    let bed = bed_for("directory", provider)?;
    bed.apply([])?;
    host.write("/a/b/.unmanaged", "theirs").unwrap();
    bed.destroy([])?.assert_warning("was left in place");
    assert_eq!(
        (
            host.read("/a/b/.unmanaged").unwrap(),
            host.read("/a/b/managed").unwrap()
        ),
        (Some(b"theirs".to_vec()), None)
    );
    Ok(())
}

#[test]
fn our_own_server_conforms() -> Result {
    let peer = davkeep_tests::Peer::prepare().davkeep(&[]);
    check(&peer.provider(), Listings::Complete)
}
