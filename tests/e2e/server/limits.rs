//! What one client may ask, and what it cannot do to the others.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use davkeep_tests::{Davkeep, assert_contains, eventually, names};
use reqwest::blocking::Body;

use super::locks::lock;
use super::properties::patch;

fn plain_connection(server: &Davkeep) -> TcpStream {
    let stream = TcpStream::connect(server.connection.url.replace("https://", "")).unwrap();
    stream
        .set_read_timeout(Some(Duration::from_secs(60)))
        .unwrap();
    stream
}

#[test]
fn each_size_and_count_has_its_limit() {
    let limits = "upload_size = \"1 KiB\"\nheader_size = 2000\npath_length = 50\n\
         properties_per_resource = 2\nlocks_per_resource = 1";
    let server = Davkeep::configured(&format!("[limits]\n{limits}"), &[]);
    let client = server.admin();
    client.put("/file", vec![b'x'; 1024]).is(201);
    assert_contains(
        client.raw(
            "PUT /file HTTP/1.1\r\nHost: a\r\nContent-Length: 999999999\r\n\
             Expect: 100-continue\r\n\r\n",
        ),
        "413 Payload",
    );
    client
        .put("/file", Body::new(std::io::repeat(0).take(1025)))
        .is(413);
    assert_eq!(client.get("/file").body.len(), 1024);

    for client in [client.http2(), client.clone()] {
        assert_eq!(
            client.status("GET", "/file", &[("padding", &"x".repeat(2500))]),
            431
        );
    }
    client.get(&format!("/{}", "x".repeat(50))).is(414);
    assert_contains(
        patch(
            &client,
            "/file",
            "<set><prop><x:a/><x:b/><x:c/></prop></set>",
        ),
        "507",
    );
    assert_contains(
        patch(&client, "/file", "<set><prop><x:a/><x:b/></prop></set>"),
        "200 OK",
    );
    assert_eq!(
        [(); 2].map(|()| lock(&client, "/file", "shared", &[]).status),
        [200, 507]
    );
}

#[test]
fn slow_clients_are_cut_off() {
    let server = Davkeep::configured(
        "[limits]\nhandshake_timeout = \"1s\"\nstall_timeout = \"1s\"",
        &[],
    );
    std::fs::File::create(server.path("files/large"))
        .unwrap()
        .set_len(1 << 30)
        .unwrap();
    let client = server.admin();
    let mut unread = client.connect().unwrap();
    unread
        .write_all(b"GET /large HTTP/1.1\r\nHost: a\r\n\r\n")
        .unwrap();

    assert_eq!(plain_connection(&server).read(&mut [0]).unwrap(), 0);
    let mut trickle = client.connect().unwrap();
    trickle.write_all(b"GET / HTTP/1.1\r\nSlow: ").unwrap();
    eventually("slow headers are cut off", || {
        trickle
            .write_all(b"x")
            .and_then(|()| trickle.flush())
            .is_err()
    });
    assert_contains(
        client.raw("PUT /file HTTP/1.1\r\nHost: a\r\nContent-Length: 900000\r\n\r\nstalls"),
        "408",
    );
    eventually("only this connection is left", || {
        client
            .get("/.davkeep/metrics")
            .text()
            .contains("davkeep_connections 1\n")
    });
    assert_eq!(names(server.path("files")), ["large"]);
}

#[test]
fn a_thousand_idle_connections_do_not_stop_a_good_client_even_without_descriptors() {
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    rustix::process::setrlimit(
        rustix::process::Resource::Nofile,
        rustix::process::Rlimit {
            current: limit.maximum,
            ..limit
        },
    )
    .unwrap();
    for line in ["exec \"$@\"", "ulimit -n 64; exec \"$@\""] {
        let server = Davkeep::start_by_shell(&[], line);
        let _idle: Vec<TcpStream> = (0..1000).map(|_| plain_connection(&server)).collect();
        server.admin().put("/file", "x").is(201);
    }
}

#[test]
fn running_out_of_descriptors_is_a_temporary_503() {
    let server = Davkeep::start_by_shell(&[], "ulimit -n 64; exec \"$@\"");
    std::fs::File::create(server.path("files/large"))
        .unwrap()
        .set_len(1 << 30)
        .unwrap();
    let client = server.admin().http2();
    let downloads: Vec<_> = (0..70)
        .map(|_| client.request("GET", "/large", &[]).send().unwrap())
        .collect();
    assert_eq!(
        (
            downloads[0].status().as_u16(),
            downloads[69].status().as_u16()
        ),
        (200, 503)
    );
    drop((downloads, client));
    eventually("the server works again", || {
        server
            .admin()
            .try_send("PUT", "/file", &[], "x")
            .is_ok_and(|reply| reply.status < 300)
    });
}
