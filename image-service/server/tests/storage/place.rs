//! A store of either kind, and a folder to run commands in.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::Value;
use tempfile::TempDir;

use crate::seaweed::{BUCKET, KEY_ID, SECRET, Seaweed, seaweed};

pub struct Place {
    pub folder: TempDir,
    /// With the store's prefix.
    s3: Option<(&'static Seaweed, String)>,
    pub variables: Vec<(&'static str, String)>,
}

#[track_caller]
pub fn succeeded(output: Output) -> Vec<u8> {
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    assert!(output.status.success());
    output.stdout
}

fn files_below(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries
            .flatten()
            .flat_map(|it| files_below(&it.path()))
            .collect(),
        Err(_) => path.exists().then(|| path.into()).into_iter().collect(),
    }
}

impl Place {
    pub fn local() -> Self {
        Self {
            folder: tempfile::tempdir().unwrap(),
            s3: None,
            variables: vec![("LOSTWAX_STORE", "store".into())],
        }
    }

    pub fn s3() -> Option<Self> {
        let (server, mut place) = (seaweed()?, Self::local());
        let prefix = format!("tests/t{}", place.folder.path().file_name()?.to_str()?);
        let endpoint = format!("http://{}", server.http);
        place.variables = vec![
            ("LOSTWAX_STORE", format!("s3://{BUCKET}/{prefix}")),
            ("LOSTWAX_CACHE_DIR", "cache".into()),
            ("AWS_ACCESS_KEY_ID", KEY_ID.into()),
            ("AWS_SECRET_ACCESS_KEY", SECRET.into()),
            ("AWS_ENDPOINT_URL", endpoint.clone()),
            // Whatever goes wrong, no request leaves this machine.
            ("AWS_METADATA_ENDPOINT", endpoint),
        ];
        place.s3 = Some((server, prefix));
        Some(place)
    }

    pub fn both() -> impl Iterator<Item = Self> {
        std::iter::once(Self::local()).chain(std::iter::once_with(Self::s3).flatten())
    }

    /// Later values replace earlier ones.
    pub fn set(&mut self, name: &'static str, value: impl ToString) {
        self.variables.push((name, value.to_string()));
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_lostwax-images"));
        command.env_clear().envs(self.variables.clone());
        command.current_dir(&self.folder).args(arguments.split(' '));
        command
    }

    #[track_caller]
    pub fn run(&self, arguments: &str) -> Vec<u8> {
        succeeded(self.command(arguments).output().unwrap())
    }

    #[track_caller]
    pub fn text(&self, arguments: &str) -> String {
        String::from_utf8(self.run(arguments)).unwrap()
    }

    #[track_caller]
    pub fn json(&self, arguments: &str) -> Value {
        serde_json::from_slice(&self.run(&format!("{arguments} --json"))).unwrap()
    }

    /// Returns what it printed to standard output.
    #[track_caller]
    pub fn fails(&self, arguments: &str, words: &str) -> String {
        let output = self.command(arguments).output().unwrap();
        let error = String::from_utf8_lossy(&output.stderr);
        assert!(error.contains(words) && !error.contains(SECRET), "{error}");
        assert_eq!(output.status.code(), Some(1));
        String::from_utf8(output.stdout).unwrap()
    }

    #[track_caller]
    pub fn import(&self, name: &str, bytes: &[u8]) -> Value {
        fs::write(self.file("in"), bytes).unwrap();
        self.json(&format!("import in --name {name}"))
    }

    #[track_caller]
    pub fn assert_holds(&self, name: &str, bytes: &[u8]) {
        assert!(self.run(&format!("get {name} /dev/stdout --cache-size 0")) == bytes);
    }

    /// Those that start with `start`.
    pub fn keys(&self, start: &str) -> BTreeSet<String> {
        let mut keys = BTreeSet::<String>::new();
        if let Some((server, prefix)) = &self.s3 {
            let listing = server.send("GET", &format!("?list-type=2&prefix={prefix}/"), b"");
            let listing = String::from_utf8(listing.unwrap()).unwrap();
            for rest in listing.split(&format!("<Key>{prefix}/")).skip(1) {
                keys.insert(rest.split_once('<').unwrap().0.into());
            }
        }
        for path in files_below(&self.file("store")) {
            keys.insert(
                path.strip_prefix(self.file("store"))
                    .unwrap()
                    .display()
                    .to_string(),
            );
        }
        keys.retain(|key| key.starts_with(start));
        keys
    }

    pub fn put(&self, key: &str, bytes: &[u8]) {
        if let Some((server, prefix)) = &self.s3 {
            server
                .send("PUT", &format!("/{prefix}/{key}"), bytes)
                .unwrap();
        } else {
            let path = self.file("store").join(key);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, bytes).unwrap();
        }
    }

    /// Fills the store with one that the first release wrote: the image "disk", and a deployment of
    /// it that is streaming.
    pub fn put_first_release(&self) {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/storage/first-release");
        for path in files_below(&root) {
            let key = path.strip_prefix(&root).unwrap().to_str().unwrap();
            self.put(key, &fs::read(&path).unwrap());
        }
    }
}
