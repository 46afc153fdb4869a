//! What may cross a network without TLS. The network is an HTTP proxy on loopback.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc::{self, Receiver};
use std::thread;

use davkeep_testkit::{Bed, Result};
use davkeep_tests::{Fails, bed};

/// A proxy that tunnels everything to `target`, or else refuses. Returns its URL and the request
/// lines it gets.
pub(super) fn proxy(target: Option<String>) -> io::Result<(String, mpsc::Receiver<String>)> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let (sender, requests) = mpsc::channel();
    let url = format!("http://{}", listener.local_addr()?);
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let head: Vec<String> = BufReader::new(&client)
                .lines()
                .map_while(io::Result::ok)
                .take_while(|line| !line.is_empty())
                .collect();
            let _ = sender.send(head[0].clone());
            let status = if target.is_some() {
                "200 OK\r\n"
            } else {
                "403 Forbidden\r\nContent-Length: 0\r\n"
            };
            write!(client, "HTTP/1.1 {status}\r\n")?;
            let Some(target) = &target else {
                let _ = io::copy(&mut client, &mut io::sink());
                continue;
            };
            tunnel(client, target)?;
        }
        io::Result::Ok(())
    });
    Ok((url, requests))
}

pub(super) fn tunnel(client: TcpStream, target: &str) -> io::Result<()> {
    let server = TcpStream::connect(target)?;
    for (mut from, mut to) in [(client.try_clone()?, server.try_clone()?), (server, client)] {
        thread::spawn(move || io::copy(&mut from, &mut to));
    }
    Ok(())
}

const ELSEWHERE: &str = "http://files.example.test";
const REFUSAL: &str = "refusing to write http://files.example.test/file without TLS";

fn behind_proxy(bed: Bed) -> Result<(Bed, Receiver<String>)> {
    let (proxy, requests) = proxy(None)?;
    bed.set_env("HTTP_PROXY", proxy);
    Ok((bed, requests))
}

fn has_upload(requests: &Receiver<String>) -> bool {
    requests.try_iter().any(|line| line.starts_with("PUT "))
}

fn own_block(more: &str) -> String {
    format!("{{ base_url = \"{ELSEWHERE}\", {more} }}")
}

#[test]
fn inline_content_needs_allow_insecure_http() -> Result {
    let (bed, requests) = behind_proxy(bed("file")?)?;
    bed.set_var("content", "x");
    bed.step([("webdav", &*own_block(""))])
        .apply_fails(REFUSAL)?
        .assert_error("-refresh=false");
    assert!(!has_upload(&requests));

    bed.step([("webdav", &*own_block("allow_insecure_http = true"))])
        .apply_fails("403 Forbidden")?;
    assert!(has_upload(&requests));
    Ok(())
}

#[test]
fn a_local_file_needs_it_only_as_a_secret() -> Result {
    let (bed, requests) = behind_proxy(bed("file")?)?;
    bed.write("local", "x")?;
    bed.set_var("local_file", "local")
        .set_var("webdav", own_block(""));
    bed.step([("salt", super::SALT)]).plan_fails(REFUSAL)?;
    bed.step([]).apply_fails("403")?;
    assert!(has_upload(&requests));
    Ok(())
}

#[test]
fn a_move_to_plain_http_fails_before_its_delete() -> Result {
    let (bed, _requests) = behind_proxy(bed("file")?)?;
    bed.set_var("content", "x").apply([])?;
    bed.step([("webdav", &*own_block(""))])
        .apply_fails(REFUSAL)?;
    assert!(bed.server().exists("/file"));
    Ok(())
}

#[test]
fn an_endpoint_that_is_unknown_at_plan_is_checked_at_apply() -> Result {
    let (bed, requests) = behind_proxy(super::blocks::bed_with(&format!(
        r#"resource "terraform_data" "late" {{ input = "{ELSEWHERE}" }}
        resource "remotefs_file" "it" {{
          path           = "/file"
          inline_content = "x"
          webdav         = {{ base_url = terraform_data.late.output }}
        }}"#
    ))?)?;
    let plan = bed.plan([])?;
    bed.step([]).apply_saved_fails(&plan, REFUSAL)?;
    assert!(!has_upload(&requests));
    Ok(())
}
