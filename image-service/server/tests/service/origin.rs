//! A web server on loopback for images to come from.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::mpsc::{self, Sender};
use std::thread;

/// Answers each request, in turn, with what the test has given it. Until then the request waits.
pub struct Origin {
    pub url: String,
    responses: Sender<Vec<u8>>,
}

impl Origin {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/disk.img", listener.local_addr().unwrap());
        let (responses, queue) = mpsc::channel::<Vec<u8>>();
        thread::spawn(move || {
            for response in queue {
                let (mut stream, _) = listener.accept().unwrap();
                let mut request = BufReader::new(&stream).lines().map_while(Result::ok);
                request.find(String::is_empty);
                // The importer hangs up on what it refuses.
                let _ = stream.write_all(&response);
            }
        });
        Self { url, responses }
    }

    /// `head` is the status and any headers.
    pub fn answer(&self, head: &str, body: &[u8]) {
        let head = format!("HTTP/1.1 {head}\r\nConnection: close\r\n\r\n");
        self.responses
            .send([head.as_bytes(), body].concat())
            .unwrap();
    }

    pub fn serve(&self, body: &[u8]) {
        self.answer(&format!("200 OK\r\nContent-Length: {}", body.len()), body);
    }
}
