//! Downloads from servers that break off, stall, redirect and change their files.

use crate::disks::noise;
use crate::web::{Desk, Reply, Request, Web, disk, sha256};

type Answer = fn() -> Reply;

const CUT: usize = 40_000;
const OLD_DATE: &str = "Tue, 01 Sep 2020 00:00:00 GMT";

fn starts(web: &Web) -> Vec<Option<usize>> {
    web.requests().iter().map(Request::start).collect()
}

/// Breaks its first answer off, and leaves the others to `later`.
fn breaking(first: &str, later: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Web {
    let first = first.to_owned();
    Web::start(move |request| match request.index {
        0 => Reply::ok(&disk()).with(&first).cut(CUT),
        _ => later(request),
    })
}

#[test]
fn a_download_resumes_for_as_long_as_it_gets_on() {
    let desk = Desk::new();
    for (name, validator) in [("ETag", "\"1\""), ("Last-Modified", OLD_DATE)] {
        let header = format!("{name}: {validator}");
        let web = Web::start(move |it| Reply::ranged(it, &disk()).with(&header).cut(CUT));
        desk.succeeds(&mut desk.import(&[&web.url(), "--retries", "1"]));
        assert_eq!(starts(&web), [None, Some(CUT), Some(2 * CUT)]);
        assert_eq!(web.requests()[2].header("If-Range"), Some(validator));
    }
}

#[test]
fn with_no_strong_validator_only_a_checksum_allows_a_range() {
    let desk = Desk::new();
    let same_second = format!("Last-Modified: {OLD_DATE}\r\nDate: {OLD_DATE}");
    for (first, checksum, start) in [
        ("ETag: W/\"1\"", None, None),
        (&same_second, None, None),
        ("Server: glance", Some(sha256(&disk())), Some(CUT)),
    ] {
        let web = breaking(first, |request| Reply::ranged(request, &disk()));
        let checksum = checksum.map(|digest| format!("--checksum={digest}"));
        desk.succeeds(desk.import(&[&web.url()]).args(checksum));
        assert_eq!(starts(&web), [None, start]);
    }
}

#[test]
fn a_server_that_gets_ranges_wrong_is_read_from_the_start() {
    let desk = Desk::new();
    let answers: [Answer; 3] = [
        || Reply::ok(&disk()).with("ETag: \"a mirror's\""),
        || Reply::new("416 Range Not Satisfiable", b""),
        || {
            Reply::new("206 Partial Content", &disk()[5..])
                .with("Content-Range: bytes 5-99999/100000")
        },
    ];
    for to_a_range in answers {
        let web = breaking("ETag: \"1\"", move |request| match request.start() {
            Some(_) => to_a_range(),
            None => Reply::ok(&disk()),
        });
        desk.succeeds(&mut desk.import(&[&web.url()]));
    }
}

#[test]
fn two_versions_of_a_file_are_never_joined() {
    let desk = Desk::new();
    let answers: [fn(&Request) -> Reply; 3] = [
        |_| Reply::ok(&noise("new", 100_000)),
        |_| Reply::ok(&[disk(), disk()].concat()),
        |ignores_if_range| Reply::ranged(ignores_if_range, &noise("new", 100_000)),
    ];
    for answer in answers {
        let web = breaking("ETag: \"1\"", move |it| answer(it).with("ETag: \"2\""));
        desk.fails(&mut desk.import(&[&web.url()]), "changed on its server");
    }
}

#[test]
fn a_stalled_connection_is_replaced() {
    let web = Web::start(|request| match request.index {
        0 => Reply::ok(&disk()).with("ETag: \"1\"").stall(CUT),
        _ => Reply::ranged(request, &disk()),
    });
    let desk = Desk::new();
    desk.succeeds(&mut desk.import(&[&web.url(), "--stall-timeout", "1"]));
}

#[test]
fn an_outage_is_waited_out_and_a_refusal_is_not() {
    let desk = Desk::new();
    let busy = || Reply::new("503 Service Unavailable", b"later").with("Retry-After: 0");
    let web = Web::start(move |request| match request.index {
        0 | 2 => busy(),
        1 => Reply::ok(&disk()).with("ETag: \"1\"").cut(CUT),
        _ => Reply::ranged(request, &disk()),
    });
    desk.succeeds(&mut desk.import(&[&web.url()]));

    let expiring = breaking("ETag: \"1\"", |_| Reply::new("401 Unauthorized", b""));
    let signed = format!("{}?temp_url_sig=secret", expiring.url());
    desk.fails(&mut desk.import(&[&signed]), "signed URL has expired");
    assert_eq!(expiring.requests().len(), 2);
}

#[test]
fn what_never_gets_better_fails_with_its_cause() {
    let desk = Desk::new();
    let cases: [(Answer, &str, usize); 6] = [
        (|| Reply::new("503 Service Unavailable", b""), "503", 2),
        (|| Reply::new("404 Not Found", b""), "404", 1),
        (|| Reply::ok(&disk()).cut(CUT), "cut off", 2),
        (
            || Reply::raw("200 OK\r\nTransfer-Encoding: chunked", b"9\r\n\0\0"),
            "cut off",
            2,
        ),
        (
            || Reply::redirect("again?secret"),
            "redirects more than 20",
            21,
        ),
        (|| Reply::redirect("file:///disk.img"), "no http(s) URL", 1),
    ];
    for (answer, words, requests) in cases {
        let web = Web::start(move |_| answer());
        let url = web.url().replace("//", "//me:secret@") + "?secret";
        desk.fails(&mut desk.import(&[&url, "--retries", "1"]), words);
        assert_eq!(web.requests().len(), requests, "{words}");
    }
}

#[test]
fn content_encoding_changes_nothing() {
    let web = Web::start(|_| Reply::ok(&disk()).with("Content-Encoding: gzip"));
    let desk = Desk::new();
    desk.succeeds(&mut desk.import(&[&web.url(), "--checksum", &sha256(&disk())]));
    assert_eq!(
        web.requests()[0].header("Accept-Encoding"),
        Some("identity")
    );
}

#[test]
fn credentials_stay_with_their_origin() {
    let mirror = Web::start(|request| match request.target.as_str() {
        "/SUMS" => Reply::ok(sha256(&disk()).as_bytes()),
        back => Reply::redirect(&format!("http:/{back}/back")),
    });
    let away = mirror.host.clone();
    let home = Web::start(move |request| match request.target.as_str() {
        "/SUMS" => Reply::redirect(&format!("http://{away}/SUMS")),
        "/disk.img" => Reply::redirect("moved"),
        "/moved" => Reply::redirect(&format!(
            "http://{away}/{}",
            request.header("Host").unwrap()
        )),
        _ => Reply::ok(&disk()),
    });
    let desk = Desk::new();
    desk.write(
        "headers",
        "\u{FEFF}# Glance\r\nX-Auth-Token: secret\r\n\r\n",
    );
    let url = home.url().replace("//", "//m%40e:secret@");
    for list in [&home, &mirror] {
        let list = format!("--checksum=http://{}/SUMS", list.host);
        desk.succeeds(&mut desk.import(&[&url, "--header", "@headers", &list]));
    }
    let trusted = home
        .requests()
        .into_iter()
        .map(|it| (it.target != "/back", it));
    for (is_trusted, request) in trusted.chain(mirror.requests().into_iter().map(|it| (false, it)))
    {
        let sent = ["Authorization", "X-Auth-Token"].map(|name| request.header(name));
        let due = ["Basic bUBlOnNlY3JldA==", "secret"].map(|it| is_trusted.then_some(it));
        assert_eq!(sent, due, "{}", request.target);
    }
}

#[test]
fn proxy_variables_are_followed() {
    let [proxy, web] = [(); 2].map(|()| Web::start(|_| Reply::ok(&disk())));
    let (desk, address) = (Desk::new(), format!("http://me:secret@{}", proxy.host));
    for (variable, exempt, is_proxied) in [
        ("http_proxy", "", true),
        ("ALL_PROXY", "localhost, .example", true),
        ("https_proxy", "", false),
        ("HTTP_PROXY", "localhost, 127.0.0.0/8", false),
        ("http_proxy", "*", false),
    ] {
        let before = proxy.requests().len();
        let variables = [(variable, &*address), ("no_proxy", exempt)];
        desk.succeeds(desk.import(&[&web.url()]).envs(variables));
        assert_eq!(proxy.requests().len() > before, is_proxied, "{variables:?}");
    }
    // Proxies refuse a tunnel to port 80.
    let asked = &proxy.requests()[0];
    assert_eq!(asked.target, web.url());
    assert_eq!(
        asked.header("Proxy-Authorization"),
        Some("Basic bWU6c2VjcmV0")
    );

    let refusing = Web::start(|_| Reply::new("407 Proxy Authentication Required", b""));
    let mut import = desk.import(&[&web.url().replace("http", "https")]);
    desk.fails(import.env("https_proxy", &refusing.host), "proxy");
    assert_eq!(refusing.requests()[0].target, web.host);
}
