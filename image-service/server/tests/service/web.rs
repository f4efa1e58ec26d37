//! A web server on loopback that misbehaves as a test tells it, and imports from it.

use std::fs;
use std::io::{self, BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::thread;

use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tempfile::TempDir;

use crate::cli::succeeds;
use crate::disks::noise;
use crate::harness::command;

pub fn disk() -> Vec<u8> {
    noise("a disk on the web", 100_000)
}

pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

#[derive(Clone)]
pub struct Request {
    /// How many came before it.
    pub index: usize,
    pub target: String,
    lines: Vec<String>,
}

impl Request {
    pub fn header(&self, wanted: &str) -> Option<&str> {
        let mut pairs = self.lines.iter().filter_map(|line| line.split_once(": "));
        let found = pairs.find(|(name, _)| name.eq_ignore_ascii_case(wanted));
        found.map(|(_, value)| value)
    }

    /// Where its `Range` starts.
    pub fn start(&self) -> Option<usize> {
        let range = self.header("Range")?.strip_prefix("bytes=")?;
        range.strip_suffix('-')?.parse().ok()
    }
}

pub struct Reply {
    head: String,
    body: Vec<u8>,
    stalls: bool,
}

impl Reply {
    /// `head` is the status and any headers.
    pub fn raw(head: &str, body: &[u8]) -> Self {
        let (head, body, stalls) = (head.into(), body.into(), false);
        Self { head, body, stalls }
    }

    pub fn new(head: &str, body: &[u8]) -> Self {
        Self::raw(head, body).with(&format!("Content-Length: {}", body.len()))
    }

    pub fn ok(body: &[u8]) -> Self {
        Self::new("200 OK", body)
    }

    pub fn redirect(to: &str) -> Self {
        Self::new("302 Found", b"").with(&format!("Location: {to}"))
    }

    /// What `request` asks for of `file`.
    pub fn ranged(request: &Request, file: &[u8]) -> Self {
        request.start().map_or(Self::ok(file), |start| {
            let range = format!(
                "Content-Range: bytes {start}-{}/{}",
                file.len() - 1,
                file.len()
            );
            Self::new("206 Partial Content", &file[start..]).with(&range)
        })
    }

    pub fn with(mut self, header: &str) -> Self {
        self.head = format!("{}\r\n{header}", self.head);
        self
    }

    /// Hangs up after this much of the body.
    pub fn cut(mut self, bytes: usize) -> Self {
        self.body.truncate(bytes);
        self
    }

    /// Goes silent after this much of the body.
    pub fn stall(self, bytes: usize) -> Self {
        let stalls = true;
        Self {
            stalls,
            ..self.cut(bytes)
        }
    }
}

pub struct Web {
    /// `IP:PORT`
    pub host: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Web {
    pub fn start(answer: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let host = listener.local_addr().unwrap().to_string();
        let requests = Arc::<Mutex<Vec<Request>>>::default();
        let log = requests.clone();
        let serve = Arc::new(move |mut stream: std::net::TcpStream| -> io::Result<()> {
            const TLS_HANDSHAKE: u8 = 22;
            let mut reader = BufReader::new(stream.try_clone()?);
            if reader
                .fill_buf()?
                .first()
                .is_none_or(|&it| it == TLS_HANDSHAKE)
            {
                return stream.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n");
            }
            let lines = (&mut reader).lines().map_while(Result::ok);
            let lines: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let mut log = log.lock();
            let request = Request {
                index: log.len(),
                target: lines[0].split(' ').nth(1).unwrap().into(),
                lines,
            };
            log.push(request.clone());
            drop(log);
            let reply = answer(&request);
            write!(
                stream,
                "HTTP/1.1 {}\r\nConnection: close\r\n\r\n",
                reply.head
            )?;
            stream.write_all(&reply.body)?;
            if reply.stalls {
                io::copy(&mut reader, &mut io::sink())?;
            }
            Ok(())
        });
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let serve = serve.clone();
                // The importer hangs up on what it refuses.
                thread::spawn(move || drop(serve(stream)));
            }
        });
        Self { host, requests }
    }

    pub fn url(&self) -> String {
        format!("http://{}/disk.img", self.host)
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().clone()
    }
}

/// A folder in which `import` runs.
pub struct Desk(TempDir);

impl Desk {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    pub fn import(&self, arguments: &[&str]) -> Command {
        let mut import = command(self.0.path());
        import.args(["import", "--name", "disk"]).args(arguments);
        import
    }

    /// Checks that it gives [`disk`], and removes that again.
    #[track_caller]
    pub fn succeeds(&self, import: &mut Command) {
        let (succeeded, errors) = run(import);
        assert!(succeeded, "{errors}");
        assert!(succeeds(self.0.path(), "get disk /dev/stdout") == disk());
        succeeds(self.0.path(), "remove disk");
    }

    #[track_caller]
    pub fn fails(&self, import: &mut Command, words: &str) {
        let (succeeded, errors) = run(import);
        let last = errors.rsplit("error: ").next().unwrap();
        assert!(!succeeded && last.contains(words), "{errors}");
        assert!(!self.0.path().join("store/images/disk").exists());
    }
}

/// The tests' passwords, tokens and signatures all have the word "secret" in them.
#[track_caller]
fn run(import: &mut Command) -> (bool, String) {
    let output = import.output().unwrap();
    let errors = String::from_utf8(output.stderr).unwrap();
    assert!(!errors.contains("secret"), "{errors}");
    (output.status.success(), errors)
}
