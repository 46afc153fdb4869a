//! Locks, beyond what litmus checks.

use davkeep_tests::{Client, Davkeep, Reply, assert_contains, eventually};
use rustix::process::Signal;

use super::{allow, start};

pub(crate) fn lock(client: &Client, path: &str, scope: &str, headers: &[(&str, &str)]) -> Reply {
    let body = format!(
        "<lockinfo xmlns=\"DAV:\"><lockscope><{scope}/></lockscope><locktype><write/></locktype>\
         <owner>me</owner></lockinfo>"
    );
    client.send("LOCK", path, headers, body)
}

pub(crate) fn if_header(reply: &Reply) -> String {
    format!("({})", reply.header("lock-token"))
}

#[test]
fn a_lock_survives_a_restart_and_only_its_token_opens_it() {
    let server = Davkeep::start(&[]);
    let held = lock(&server.admin(), "/file", "exclusive", &[]).is(201);
    assert_eq!(std::fs::read(server.path("files/file")).unwrap(), b"");

    let server = server.restart(Signal::KILL, &[]);
    let client = server.admin();
    for (header, status) in [
        ("(<urn:uuid:made-up>)", 412),
        ("(<urn:uuid:made-up>) (Not <DAV:no-lock>)", 423),
        ("(<", 400),
    ] {
        assert_eq!(client.status("PUT", "/file", &[("if", header)]), status);
    }
    assert_eq!(
        client.status("PUT", "/unlocked", &[("if", "(<urn:uuid:made-up>)")]),
        412
    );
    assert_eq!(
        client.status("UNLOCK", "/file", &[("lock-token", "<urn:uuid:made-up>")]),
        409
    );
    assert_eq!(
        client.status("PUT", "/file", &[("if", &if_header(&held))]),
        204
    );
    assert_eq!(
        client.status("DELETE", "/file", &[("if", &if_header(&held))]),
        204
    );
    client.put("/file", "no longer locked").is(201);
}

#[test]
fn every_lock_expires() {
    let (_server, client) = start();
    assert_contains(
        lock(&client, "/long", "exclusive", &[("timeout", "Infinite")]).body,
        "Second-3600",
    );
    lock(&client, "/short", "exclusive", &[("timeout", "Second-1")]).is(201);
    eventually("the lock has expired", || {
        client.put("/short", "x").status == 204
    });
    client.put("/long", "x").is(423);
}

#[test]
fn a_lock_guards_the_folders_around_it() {
    let (_server, client) = start();
    client.status("MKCOL", "/d", &[]);
    client.put("/d/member", "x");
    let shallow = lock(&client, "/d/", "exclusive", &[("depth", "0")]).is(200);
    assert_eq!(
        [
            client.put("/d/member", "y").status,
            client.put("/d/new", "y").status,
            client.status("DELETE", "/d/member", &[])
        ],
        [204, 423, 423]
    );
    assert_eq!(
        client.status(
            "UNLOCK",
            "/d/",
            &[("lock-token", shallow.header("lock-token"))]
        ),
        204
    );

    lock(&client, "/d/member", "shared", &[]).is(200);
    let blocked = lock(&client, "/", "exclusive", &[]).is(207);
    assert_contains(
        &blocked.body,
        "<D:href>/d/member</D:href><D:status>HTTP/1.1 423",
    );
    assert_contains(&blocked.body, "<D:href>/</D:href><D:status>HTTP/1.1 424");
    assert_eq!(blocked.header("lock-token"), "");
    lock(&client, "/d/member", "exclusive", &[]).is(423);
    assert_eq!(
        ["DELETE", "MOVE"].map(|method| client.status(method, "/d", &[("destination", "/e")])),
        [423; 2]
    );
    lock(&client, "/absent/file", "exclusive", &[]).is(409);
    assert_eq!(client.status("MKCOL", "/absent", &[]), 201);
}

#[test]
fn a_token_is_of_no_use_to_another_caller() {
    let server = Davkeep::configured(&allow("cert:*", "/", "write"), &[]);
    let holder = server.issue("holder", &[]);
    let other = server.issue("other", &[]);
    let held = lock(&holder, "/file", "exclusive", &[]).is(201);
    let token = [("lock-token", held.header("lock-token"))];
    let condition = if_header(&held);

    assert_eq!(
        ["PUT", "LOCK"].map(|method| other.status(method, "/file", &[("if", &condition)])),
        [423, 412]
    );
    assert_eq!(other.status("UNLOCK", "/file", &token), 403);
    assert_eq!(holder.status("LOCK", "/file", &[("if", &condition)]), 200);
    assert_eq!(server.admin().status("UNLOCK", "/file", &token), 204);
}

#[test]
fn a_lock_may_come_as_utf16_and_with_unknown_elements() {
    let (_server, client) = start();
    let body = "<?xml version=\"1.0\" encoding=\"utf-16\"?>\
        <lockinfo xmlns=\"DAV:\"><hint xmlns=\"urn:x\"/>
        <lockscope><exclusive/></lockscope><locktype><write/></locktype>\
        <owner>zoë</owner></lockinfo>";
    let body: Vec<u8> = format!("\u{feff}{body}")
        .encode_utf16()
        .flat_map(u16::to_be_bytes)
        .collect();
    assert_contains(
        client.send("LOCK", "/file", &[], body).is(201).body,
        ">zoë</owner>",
    );
    lock(&client, "/other", "sideways", &[]).is(400);
}

#[test]
fn a_token_counts_wherever_it_stands_in_the_header() {
    let (_server, client) = start();
    let token = lock(&client, "/file", "exclusive", &[])
        .is(201)
        .header("lock-token")
        .to_owned();
    client
        .send(
            "PUT",
            "/file",
            &[("if", &format!("(Not {token}) (Not <DAV:no-lock>)"))],
            "x",
        )
        .is(204);
    client
        .send(
            "LOCK",
            "/file",
            &[("if", &format!("({token}) (Not <DAV:no-lock>)"))],
            "",
        )
        .is(200);
}

#[test]
fn a_lock_whose_file_went_during_a_crash_is_gone_at_the_next_start() {
    let mut server = Davkeep::start(&[]);
    lock(&server.admin(), "/file", "exclusive", &[]).is(201);
    server.daemon.stop(Signal::KILL);
    std::fs::remove_file(server.path("files/file")).unwrap();
    Davkeep::start_in(server.folder, &[])
        .admin()
        .put("/file", "x")
        .is(201);
}

#[test]
fn no_state_file_grows_with_the_number_of_locks() {
    let server = Davkeep::start(&[]);
    let client = server.admin();
    for index in 0..50 {
        lock(&client, &format!("/{index}"), "exclusive", &[]).is(201);
    }
    let mut find = std::process::Command::new("find");
    assert_eq!(
        davkeep_tests::run(
            find.arg(server.path("state"))
                .args(["-type", "f", "-size", "+2048c"])
        ),
        ""
    );
}
