//! The protocol on bytes in memory. The service's tests have real clients judge the layouts.

mod handshake;
mod transmission;

use std::io::{self, Read, Write};

/// A client that has said all it will, and takes what it is sent in small bites.
struct Script<'a> {
    input: &'a [u8],
    output: Vec<u8>,
}

impl<'a> Script<'a> {
    fn new(input: &'a [u8]) -> Self {
        let output = Vec::new();
        Self { input, output }
    }
}

impl Read for Script<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.input.read(buffer)
    }
}

impl Write for Script<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.output.write(&bytes[..bytes.len().min(10_007)])
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn the_handshake_has_one_deadline() {
    use std::net::{TcpListener, TcpStream};
    use std::time::{Duration, Instant};

    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let (stream, _) = &listener.accept().unwrap();
    let deadline = Instant::now() + Duration::from_millis(20);
    let mut hurried = super::Hurried { stream, deadline };
    while Instant::now() < deadline {
        hurried.read(&mut [0]).unwrap_err();
    }
    client.write_all(b"late").unwrap();
    hurried.read(&mut [0]).unwrap_err();
    hurried.write(b"late").unwrap_err();
}
