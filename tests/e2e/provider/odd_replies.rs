//! Replies that are rare, or that come from something other than the WebDAV server.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::thread;

use davkeep_testkit::{Bed, Fault, Result};
use davkeep_tests::{Fails, bed, builder, copy_slowly};
use serde_json::json;

/// Points the bed at a server that gives every request one reply. It reads bodies at 200 kB/s.
fn answer_all(bed: &Bed, status: u16, body: String) -> Result {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    bed.set_env(
        "REMOTEFS_BASE_URL",
        format!("http://{}", listener.local_addr()?),
    );
    bed.set_env("REMOTEFS_CERTIFICATE_PATH", "")
        .set_env("REMOTEFS_PRIVATE_KEY_PATH", "");
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let mut reader = BufReader::new(&client);
            let head: Vec<String> = reader
                .by_ref()
                .lines()
                .map_while(io::Result::ok)
                .take_while(|line| !line.is_empty())
                .collect();
            let length = head
                .iter()
                .find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
            copy_slowly(reader.take(length.unwrap_or(0)), io::sink(), 200_000)?;
            write!(
                &client,
                "HTTP/1.1 {status} X\r\nServer: other\r\n\
                 Connection: close\r\nContent-Length: {}\r\n\r\n{body}",
                body.len()
            )?;
        }
        io::Result::Ok(())
    });
    Ok(())
}

#[test]
fn a_page_that_answers_a_put_with_200_is_no_success() -> Result {
    let bed = bed("file")?;
    answer_all(&bed, 200, "<html>Sign in</html>".into())?;
    bed.step([("content", "a token")])
        .apply_fails("does not have the file")?;
    bed.apply([("content", "<html>Sign in</html>")]).map(drop)
}

#[test]
fn a_compressed_reply_is_never_taken_for_the_content() -> Result {
    let bed = builder("file").intercept().start()?;
    let applied = bed.set_var("content", "x").apply([])?;
    assert!(
        applied
            .requests()
            .iter()
            .all(|request| request.header("accept-encoding") == Some("identity"))
    );
    bed.wire()
        .inject(Fault::status(200).header("content-encoding", "gzip"));
    bed.step([]).plan_fails("Content-Encoding \"gzip\"")?;
    Ok(())
}

#[test]
fn an_upload_that_is_read_slowly_and_steadily_completes() -> Result {
    let bed = bed("file")?;
    answer_all(&bed, 201, String::new())?;
    bed.write("large", vec![0; 1 << 20])?;
    bed.set_env("REMOTEFS_IDLE_TIMEOUT", "2s")
        .set_env("REMOTEFS_MAX_RETRIES", "0");
    bed.step([("local_file", "large")])
        .without_empty_plan_check()
        .apply()?
        .assert_creates(super::IT);
    Ok(())
}

#[test]
fn listings_are_read_as_rfc_4918_says() -> Result {
    let bed = bed("many")?;
    bed.write(
        "main.tf",
        r#"data "remotefs_directory" "it" { path = "/d" }"#,
    )?;
    let status = |code: u16| format!("<a:status>HTTP/1.1 {code} Reason</a:status>");
    let propstat = |code, prop: &str| {
        format!(
            "<a:propstat><b:prop>{prop}</b:prop>{}</a:propstat>",
            status(code)
        )
    };
    let response = |href: &str, rest: String| {
        format!("<a:response><a:href>{href}</a:href>{rest}</a:response>")
    };
    let serve = |members: &[String]| {
        let target = response(
            "/d/",
            propstat(200, "<a:resourcetype><b:collection/></a:resourcetype>"),
        );
        let names = r#"xmlns:a="DAV:" xmlns:b="DAV:" xmlns:x="urn:example""#;
        answer_all(
            &bed,
            207,
            format!(
                "<a:multistatus {names}>{target}{}</a:multistatus>",
                members.concat()
            ),
        )
    };

    serve(&[
        response(
            "/d/file",
            propstat(
                200,
                "<a:resourcetype><x:collection/></a:resourcetype>\
                 <b:getcontentlength>4</b:getcontentlength>",
            ),
        ),
        response(
            "/d/gone",
            format!("<a:href>/d/gone-too</a:href>{}", status(404)),
        ),
        response(
            "/d/hidden/",
            propstat(
                403,
                "<a:resourcetype/><a:getcontentlength>9</a:getcontentlength>",
            ),
        )
        .replace("a:response", "b:response"),
        response("/d/file", propstat(404, "<x:colour/>")),
    ])?;
    bed.apply([])?;
    let entries = json!([
        { "name": "file", "path": "/d/file", "is_directory": false, "size": 4 },
        { "name": "hidden", "path": "/d/hidden", "is_directory": true, "size": null },
    ]);
    bed.state()?
        .assert_attribute("data.remotefs_directory.it", "entries", entries);

    serve(&[response("/d/", status(507))])?;
    bed.step([]).plan_fails("cut its listing short")?;
    Ok(())
}

#[test]
fn an_identity_says_that_it_needs_davkeep() -> Result {
    let bed = bed("identity")?;
    answer_all(&bed, 200, "<html>Sign in</html>".into())?;
    bed.step([])
        .apply_fails("identities and rollouts need a davkeep server")?;
    Ok(())
}

#[test]
fn plain_http_to_loopback_never_goes_through_a_proxy() -> Result {
    let bed = bed("file")?;
    answer_all(&bed, 201, String::new())?;
    let (proxy, requests) = super::proxy::proxy(None)?;
    bed.set_env("HTTP_PROXY", &proxy)
        .set_env("ALL_PROXY", &proxy)
        .step([("content", "x")])
        .without_empty_plan_check()
        .apply()?;
    assert_eq!(requests.try_recv().ok(), None);
    Ok(())
}
