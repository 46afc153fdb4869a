//! PROPFIND and PROPPATCH.

use davkeep_tests::{Client, Davkeep, assert_contains, names};
use rustix::process::Signal;

use super::{allow, start};

pub(crate) fn patch(client: &Client, path: &str, instructions: &str) -> String {
    let body = format!(
        "<propertyupdate xmlns=\"DAV:\" xmlns:x=\"urn:x\" \
         xml:lang=\"fr\">{instructions}</propertyupdate>"
    );
    client.send("PROPPATCH", path, &[], body).is(207).text()
}

pub(crate) fn all_properties(client: &Client, path: &str) -> String {
    client
        .send("PROPFIND", path, &[("depth", "1")], "")
        .is(207)
        .text()
}

#[test]
fn dead_properties_follow_copy_and_move_and_survive_a_restart() {
    let server = Davkeep::start(&[]);
    let client = server.admin();
    client.status("MKCOL", "/a", &[]);
    client.put("/a/file", "x");
    patch(
        &client,
        "/a",
        "<set><prop><displayname>the folder</displayname></prop></set>",
    );
    patch(
        &client,
        "/a/file",
        r#"<set><prop><x:note x:kind="é"> a &amp; <x:b/></x:note></prop></set>"#,
    );
    client.put("/a/file", "rewritten");
    for (method, from, to) in [
        ("COPY", "/a", "/b"),
        ("MOVE", "/b", "/c"),
        ("COPY", "/c/file", "/copy"),
        ("MOVE", "/copy", "/moved"),
    ] {
        assert_eq!(client.status(method, from, &[("destination", to)]), 201);
    }

    let server = server.restart(Signal::KILL, &[]);
    let client = server.admin();
    assert_contains(all_properties(&client, "/c/"), ">the folder</displayname>");
    for path in ["/a/", "/c/", "/moved"] {
        assert_contains(
            all_properties(&client, path),
            "<x:note xmlns=\"DAV:\" xmlns:x=\"urn:x\" xml:lang=\"fr\" x:kind=\"é\"> a &amp; \
             <x:b/></x:note>",
        );
    }

    client.status("DELETE", "/moved", &[]);
    std::fs::remove_file(server.path("files/a/file")).unwrap();
    for path in ["/moved", "/a/file"] {
        client.put(path, "a new file").is(201);
        assert!(!all_properties(&client, path).contains("note"));
    }
    assert_eq!(names(server.path("files/a")), ["file"]);
    patch(
        &client,
        "/c",
        "<remove><prop><displayname/></prop></remove>",
    );
    assert!(!all_properties(&client, "/c/").contains("the folder"));
}

#[test]
fn a_patch_that_touches_a_live_property_changes_nothing() {
    let (_server, client) = start();
    let answer = patch(
        &client,
        "/",
        "<set><prop><x:note>a</x:note><getetag>b</getetag></prop></set>",
    );
    assert_contains(&answer, "<D:getetag/></D:prop><D:status>HTTP/1.1 403");
    assert_contains(
        &answer,
        "<note xmlns=\"urn:x\"/></D:prop><D:status>HTTP/1.1 424",
    );
    assert!(!all_properties(&client, "/").contains("note"));
}

#[test]
fn propfind_quotes_etags_and_reports_missing_properties() {
    let (_server, client) = start();
    let etag = client.put("/file", "x").header("etag").to_owned();
    let query =
        r#"<propfind xmlns="DAV:"><prop><getetag/><absent xmlns="urn:x"/></prop></propfind>"#;
    let answer = client
        .send("PROPFIND", "/file", &[], format!("\u{feff}{query}\r\n"))
        .is(207)
        .text();
    assert_contains(
        &answer,
        &format!(
            "<D:href>/file</D:href><D:propstat><D:prop><D:getetag>{etag}</D:getetag></D:prop>"
        ),
    );
    assert_contains(
        &answer,
        "<absent xmlns=\"urn:x\"/></D:prop><D:status>HTTP/1.1 404 Not Found",
    );
}

#[test]
fn a_listing_of_infinite_depth_is_whole_or_refused_at_its_limit() {
    let server = Davkeep::configured("", &[]);
    server.write("files/a/b/c", "x");
    let list = |headers| server.admin().send("PROPFIND", "/", headers, "");
    let infinite = [&[][..], &[("depth", "infinity")]];
    for headers in infinite {
        assert_contains(list(headers).is(207).body, "<D:href>/a/b/c</D:href>");
    }

    server.reload("limits.listing_members = 3");
    assert_eq!(list(&[]).is(207).text().matches("<D:response>").count(), 4);
    server.write("files/a/b/d", "x");
    for headers in infinite {
        let refusal = list(headers).is(403).text();
        assert_contains(&refusal, "propfind-finite-depth");
        assert_contains(&refusal, "listing_members");
    }
}

#[test]
fn a_listing_of_infinite_depth_has_only_what_the_caller_may_see() {
    let server = Davkeep::configured(&allow("cert:*", "/hosts/{name}", "read"), &[]);
    server.write("files/hosts/h1/deep/a", "x");
    server.write("files/hosts/h2/a", "x");
    let reply = server.issue("h1", &[]).send("PROPFIND", "/", &[], "");
    let listing = reply.is(207).text();
    assert!(
        listing.contains("/hosts/h1/deep/a") && !listing.contains("h2"),
        "{listing}"
    );
}

#[test]
fn a_file_has_a_creation_date_and_a_display_name() {
    let server = Davkeep::start(&[]);
    server.put("/a%26b", "x");
    server.shell("touch -d 2020-01-02T03:04:05Z 'files/a&b'");
    let listing = all_properties(&server.admin(), "/a%26b");
    assert_contains(&listing, "<D:creationdate>2020-01-02T03:04:05Z<");
    assert_contains(&listing, "<D:displayname>a&amp;b<");
}

#[test]
fn a_long_listing_is_whole() {
    let (server, client) = start();
    (0..3000).for_each(|index| std::fs::write(server.root().join(index.to_string()), "").unwrap());
    let listing = all_properties(&client, "/");
    assert_eq!(listing.matches("<D:response>").count(), 3001);
    assert!(listing.ends_with("</D:multistatus>\n"));
}

#[test]
fn hostile_xml_is_refused_and_the_server_lives() {
    let (_server, client) = start();
    let deep = format!("{}{}", "<a>".repeat(4000), "</a>".repeat(4000));
    let entities =
        r#"<!DOCTYPE a [<!ENTITY e "x">]><propfind xmlns="DAV:"><prop>&e;</prop></propfind>"#;
    for method in ["PROPFIND", "PROPPATCH", "LOCK"] {
        for (body, status, reason) in [
            (&*deep, 400, "nested deeper"),
            (entities, 400, "DOCTYPE"),
            (&*" ".repeat(70_000), 413, "limit"),
        ] {
            assert_contains(
                client
                    .send(method, "/", &[("depth", "0")], body.to_owned())
                    .is(status)
                    .body,
                reason,
            );
        }
    }
}

#[test]
fn damaged_properties_are_an_error_of_their_own_file_alone() {
    let server = Davkeep::start(&[]);
    let client = server.admin();
    for name in ["/good", "/bad"] {
        client.put(name, "x").is(201);
        patch(
            &client,
            name,
            "<set><prop><x:note>blue</x:note></prop></set>",
        );
    }
    server.write("files/.davkeep-props/bad", "{");
    let query = "<propfind xmlns=\"DAV:\"><prop><getcontentlength/>\
        <note xmlns=\"urn:x\"/></prop></propfind>";
    let check = |bad: &str| {
        for listing in [
            all_properties(&client, "/"),
            client
                .send("PROPFIND", "/", &[("depth", "1")], query)
                .is(207)
                .text(),
        ] {
            let of = |href: &str| {
                listing
                    .lines()
                    .find(|line| line.contains(&format!(">{href}<")))
                    .unwrap()
            };
            assert!(
                of("/good").contains(">blue<") && !of("/good").contains("HTTP/1.1 500"),
                "{listing}"
            );
            assert!(
                of(bad).contains("HTTP/1.1 500") && of(bad).contains("getcontentlength>1<"),
                "{listing}"
            );
        }
    };
    check("/bad");
    assert_eq!(
        client.status("MOVE", "/bad", &[("destination", "/moved")]),
        201
    );
    check("/moved");
    assert_eq!(
        std::fs::read(server.path("files/.davkeep-props/moved")).unwrap(),
        b"{"
    );
}
