//! Stands between a command and SeaweedFS, and makes it as bad a server as a test wants.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use crate::place::Place;
use crate::seaweed::seaweed;

pub enum Action {
    Pass,
    /// With this status and S3 error code, and without passing it on.
    Answer(u16, &'static str),
    /// Passes it on, and hangs up without the answer.
    LoseAnswer,
    /// Passes it on without this header, and so unsigned.
    Ignore(&'static str),
}

type Rule = Mutex<dyn FnMut(&str) -> Action + Send>;

/// From now on `rule` decides on each request of the place's commands, by its head in lower case.
pub fn relay(place: &mut Place, rule: impl FnMut(&str) -> Action + Send + 'static) -> String {
    let (server, rule) = (seaweed().unwrap().http, Arc::new(Mutex::new(rule)));
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    place.set("AWS_ENDPOINT_URL", &url);
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let rule = rule.clone();
            // A client that is killed hangs up.
            thread::spawn(move || serve(&client, server, &*rule).ok());
        }
    });
    url
}

fn serve(mut client: &TcpStream, server: SocketAddr, rule: &Rule) -> io::Result<()> {
    let mut reader = BufReader::new(client);
    let lines = reader.by_ref().lines().map_while(Result::ok);
    let mut head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let lower = head.join("\n").to_lowercase();
    let length = lower
        .lines()
        .find_map(|it| it.strip_prefix("content-length: "));
    let mut body = vec![0; length.map_or(0, |it| it.parse().unwrap())];
    reader.read_exact(&mut body)?;
    if head.is_empty() {
        return Ok(());
    }

    let action = rule.lock().unwrap()(&lower);
    match action {
        Action::Answer(status, code) => {
            let body = format!("<Error><Code>{code}</Code></Error>");
            let head = format!("Connection: close\r\nContent-Length: {}", body.len());
            return write!(client, "HTTP/1.1 {status} No\r\n{head}\r\n\r\n{body}");
        }
        Action::Ignore(header) => head.retain(|line| {
            let name = line.split(':').next().unwrap().to_lowercase();
            name != header && name != "authorization"
        }),
        Action::Pass | Action::LoseAnswer => {}
    }
    let mut upstream = TcpStream::connect(server)?;
    let head = format!("{}\r\nConnection: close\r\n\r\n", head.join("\r\n"));
    upstream.write_all(&[head.as_bytes(), &body].concat())?;
    match action {
        Action::LoseAnswer => io::copy(&mut upstream, &mut io::sink()).map(drop),
        _ => io::copy(&mut upstream, &mut client).map(drop),
    }
}
