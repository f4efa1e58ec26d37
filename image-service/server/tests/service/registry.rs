//! Imports from an OCI registry that lives in the test.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use crate::web::{Desk, Reply, Request, Web, disk, sha256};

/// `me:secret`
const LOGIN: &str = "bWU6c2VjcmV0";

/// The repository `os/disk`, by path.
#[derive(Clone, Default)]
struct Repository(HashMap<String, Vec<u8>>);

impl Repository {
    /// Returns the descriptor, with `fields` added.
    fn push(&mut self, kind: &str, content: &[u8], mut fields: Value) -> Value {
        let digest = format!("sha256:{}", sha256(content));
        self.0
            .insert(format!("/v2/os/disk/{kind}/{digest}"), content.into());
        (fields["digest"], fields["size"]) = (digest.into(), content.len().into());
        fields
    }

    /// A manifest as `oras push` writes it.
    fn artifact(&mut self, files: &[&[u8]]) -> Value {
        let fields = json!({
            "mediaType": "application/vnd.oci.image.layer.v1.tar",
            "annotations": {"org.opencontainers.image.title": "disk.img"},
        });
        let layers = files
            .iter()
            .map(|file| self.push("blobs", file, fields.clone()));
        let config = json!({"mediaType": "application/vnd.oci.empty.v1+json"});
        json!({"schemaVersion": 2, "config": config, "layers": layers.collect::<Vec<_>>()})
    }

    fn entry(&mut self, manifest: &Value, architecture: &str, disktype: Option<&str>) -> Value {
        let fields = json!({
            "platform": {"architecture": architecture, "os": "linux"},
            "annotations": disktype.map(|disktype| json!({"disktype": disktype})),
        });
        self.push("manifests", manifest.to_string().as_bytes(), fields)
    }

    fn tag(&mut self, tag: &str, manifest: &Value) {
        let path = format!("/v2/os/disk/manifests/{tag}");
        self.0.insert(path, manifest.to_string().into());
    }

    fn with_disk() -> Self {
        let mut repository = Self::default();
        let manifest = repository.artifact(&[&disk()]);
        repository.tag("latest", &manifest);
        repository
    }

    fn answer(&self, request: &Request) -> Reply {
        match self.0.get(&request.target) {
            Some(content) => Reply::ranged(request, content),
            None => Reply::new("404 Not Found", b"{}"),
        }
    }
}

fn index(entries: &[&Value]) -> Value {
    json!({"schemaVersion": 2, "manifests": entries})
}

fn source(web: &Web, rest: &str) -> String {
    format!("oci://{}/os/disk{rest}", web.host)
}

fn challenge(text: &str) -> Reply {
    Reply::new("401 Unauthorized", b"").with(&format!("WWW-Authenticate: {text}"))
}

fn has_login(request: &Request) -> bool {
    request.header("Authorization") == Some(&format!("Basic {LOGIN}"))
}

#[test]
fn the_disk_is_found_in_an_artifact_or_an_index_or_the_reason_is_given() {
    let mut repository = Repository::with_disk();
    let [right, wrong] = [&disk()[..], &[1; 4096]].map(|file| repository.artifact(&[file]));
    let two_files = repository.artifact(&[&disk(), b"README"]);
    let mut container = right.clone();
    container["config"]["mediaType"] = "application/vnd.oci.image.config.v1+json".into();
    container["layers"][0]["annotations"].take();
    let qemu = repository.entry(&right, "x86_64", Some("qemu"));
    let twin = repository.entry(&wrong, "amd64", Some("qemu"));
    let hyperv = repository.entry(&wrong, "x86_64", Some("hyperv"));
    let arm = repository.entry(&wrong, "aarch64", Some("qcow2"));
    let bootc = repository.entry(&container, "amd64", None);
    for (tag, manifest) in [
        ("all", index(&[&bootc, &arm, &hyperv, &qemu])),
        ("twins", index(&[&qemu, &twin])),
        ("arm", index(&[&arm])),
        ("containers", index(&[&arm, &bootc])),
        ("container", container),
        ("two", two_files),
        ("page", json!("<html>")),
    ] {
        repository.tag(tag, &manifest);
    }
    let (web, desk) = (Web::start(move |it| repository.answer(it)), Desk::new());
    let pinned = format!("@{}", qemu["digest"].as_str().unwrap());
    desk.write(
        "SUMS",
        format!("{}  disk.img\n{}  b", sha256(&disk()), sha256(b"b")),
    );
    for rest in ["", ":all", &pinned] {
        desk.succeeds(&mut desk.import(&[&source(&web, rest), "--checksum", "SUMS"]));
    }
    for (rest, words) in [
        (":twins", &*format!("x86_64 qemu {pinned}, amd64")),
        (":arm", "nothing for x86_64 in its index (aarch64 qcow2"),
        (":containers", "is a container image"),
        (":container", "is a container image"),
        (":two", "has 2 files"),
        (":page", "no OCI index or manifest"),
        (":absent", "404"),
        ("/Upper", "lower case"),
    ] {
        desk.fails(&mut desk.import(&[&source(&web, rest)]), words);
    }
}

#[test]
fn what_does_not_match_its_digest_is_refused() {
    let mut repository = Repository::with_disk();
    let manifest = repository.artifact(&[&disk()]);
    let entry = repository.entry(&manifest, "amd64", None);
    repository.tag("index", &index(&[&entry]));
    let by_digest = repository
        .0
        .iter_mut()
        .filter(|(path, _)| path.contains("sha256:"));
    by_digest.for_each(|(_, content)| *content.last_mut().unwrap() ^= 1);
    let (web, desk) = (Web::start(move |it| repository.answer(it)), Desk::new());
    for (rest, words) in [
        ("", "a layer that does not"),
        (":index", "a manifest that does not"),
    ] {
        desk.fails(&mut desk.import(&[&source(&web, rest)]), words);
    }
}

#[test]
fn a_login_comes_from_the_url_a_header_or_an_auth_file() {
    let repository = Repository::with_disk();
    let web = Web::start(move |request| match has_login(request) {
        true => repository.answer(request),
        false => challenge("Basic realm=\"registry\""),
    });
    let (desk, source) = (Desk::new(), source(&web, ""));
    let file = |entry| json!({"auths": {&web.host: entry}}).to_string();
    desk.write(".docker/config.json", file(json!({"auth": LOGIN})));
    desk.write("helped", file(json!({})));
    let header = format!("Authorization: Basic {LOGIN}");

    desk.succeeds(&mut desk.import(&[&source.replace("//", "//me:secret@")]));
    desk.succeeds(&mut desk.import(&[&source, "--header", &header, "--plain-http"]));
    desk.succeeds(&mut desk.import(&[&source, "--auth-file", ".docker/config.json"]));
    desk.succeeds(desk.import(&[&source]).env("HOME", "."));
    desk.fails(
        &mut desk.import(&[&source.replace("//", "//you:secret@")]),
        "401",
    );
    desk.fails(
        &mut desk.import(&[&source, "--auth-file", "helped"]),
        "credential helper",
    );
}

#[test]
fn a_token_is_renewed_in_mid_download_and_never_reaches_the_blob_store() {
    let tokens = Web::start(|request| match has_login(request) {
        true => Reply::ok(
            json!({"token": format!("secret{}", request.index)})
                .to_string()
                .as_bytes(),
        ),
        false => Reply::new("401 Unauthorized", b""),
    });
    let blobs = Web::start(|request| Reply::ranged(request, &disk()).cut(60_000));
    let bearer = format!(
        r#"Bearer realm="http://{}/t",service="a, b",scope="x""#,
        tokens.host
    );
    let (repository, blob, valid) = (Repository::with_disk(), blobs.url(), AtomicUsize::new(0));
    let web = Web::start(move |request| {
        let token = format!("Bearer secret{}", valid.load(Ordering::SeqCst));
        if request.header("Authorization") != Some(&token) {
            return challenge(&bearer);
        }
        if !request.target.contains("/blobs/") {
            return repository.answer(request);
        }
        valid.fetch_add(1, Ordering::SeqCst);
        Reply::redirect(&format!("{blob}?signature=secret"))
    });
    let (desk, source) = (Desk::new(), source(&web, ""));
    desk.succeeds(&mut desk.import(&[&source.replace("//", "//me:secret@")]));

    let asked: Vec<_> = tokens.requests().into_iter().map(|it| it.target).collect();
    assert_eq!(
        asked,
        ["/t?service=a%2C+b&scope=repository%3Aos%2Fdisk%3Apull"; 2]
    );
    let fetches = blobs.requests();
    let fetches: Vec<_> = fetches
        .iter()
        .map(|it| (it.start(), it.header("Authorization")))
        .collect();
    assert_eq!(fetches, [(None, None), (Some(60_000), None)]);
    desk.fails(&mut desk.import(&[&source]), "a token for oci://");
}

#[test]
fn where_a_registry_redirects_to_cannot_ask_for_its_login() {
    let other = Web::start(|it| {
        challenge(&format!(
            "Bearer realm=\"http://{}\"",
            it.header("Host").unwrap()
        ))
    });
    let url = other.url();
    let (web, desk) = (Web::start(move |_| Reply::redirect(&url)), Desk::new());
    desk.fails(
        &mut desk.import(&[&source(&web, "").replace("//", "//me:secret@")]),
        "401",
    );
    assert!(!other.requests().iter().any(has_login));
}
