//! The consoles, as WebSockets: the serial port's bytes, and the display by RFB.

use std::io::{ErrorKind, Read, Write};
use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::extract::{FromRequestParts, Request};
use axum::http::header;
use tokio::time::sleep;

use super::{Fault, Outcome, blocking, text};
use crate::hardware::Display;
use crate::slot::{Guest, Slot};

/// Neither console has an interrupt for the daemon.
const POLL: Duration = Duration::from_millis(15);
const MAX_MESSAGE_BYTES: usize = 64 << 10;

/// Whether the viewer's account is still as it was.
pub trait Welcome: Fn() -> bool + Send + Sync + 'static {}

impl<T: Fn() -> bool + Send + Sync + 'static> Welcome for T {}

async fn upgrade(request: Request) -> Outcome<WebSocketUpgrade> {
    let (mut parts, _) = request.into_parts();
    let upgrade = WebSocketUpgrade::from_request_parts(&mut parts, &()).await;
    let upgrade = upgrade.map_err(|_| {
        Fault::bad(
            "HeaderInvalid",
            "a console is a WebSocket; connect with wss://",
        )
    })?;
    // A browser hangs up unless one of its subprotocols is chosen, and a token may be the only one.
    let offered = text(&parts.headers, header::SEC_WEBSOCKET_PROTOCOL).unwrap_or_default();
    let offered = offered.split(',').map(|it| it.trim().to_owned());
    Ok(upgrade
        .max_message_size(MAX_MESSAGE_BYTES)
        .protocols(["binary".to_owned()].into_iter().chain(offered)))
}

/// Sends `output`, and returns what the viewer has typed. `None` once the viewer has gone.
async fn exchange(socket: &mut WebSocket, output: Vec<u8>) -> Option<Bytes> {
    let pause = if output.is_empty() {
        POLL
    } else {
        Duration::ZERO
    };
    if !output.is_empty() {
        socket.send(Message::Binary(output.into())).await.ok()?;
    }
    tokio::select! {
        biased;
        message = socket.recv() => match message?.ok()? {
            Message::Close(_) => None,
            Message::Ping(_) | Message::Pong(_) => Some(Bytes::new()),
            typed => Some(typed.into_data()),
        },
        () = sleep(pause) => Some(Bytes::new()),
    }
}

/// It begins with the scrollback, lasts through power cycles, and ends with the tenant.
pub async fn serial(slot: Arc<Slot>, request: Request, is_welcome: impl Welcome) -> Outcome {
    let tenancy = slot.view().tenancy;
    Ok(upgrade(request).await?.on_upgrade(async move |mut socket| {
        let (mut scrollback, mut position) = (None, 0);
        let mut next = || {
            scrollback = scrollback.take().or_else(|| slot.scrollback());
            scrollback.as_ref()?.read(&mut position).ok()
        };
        while is_welcome()
            && let Some(output) = tenancy.during(&mut next)
        {
            let Some(typed) = exchange(&mut socket, output.unwrap_or_default()).await else {
                return;
            };
            if !typed.is_empty() {
                let (slot, tenancy) = (slot.clone(), tenancy.clone());
                blocking(move || slot.act(|guest| guest.type_in(&tenancy, &typed))).await;
            }
        }
        let _unless_gone = socket.send(Message::Close(None)).await;
    }))
}

/// It ends at a power-off, and when another viewer comes.
pub async fn graphical(slot: Arc<Slot>, request: Request, is_welcome: impl Welcome) -> Outcome {
    let upgrade = upgrade(request).await?;
    let (mut display, viewing) = blocking(move || slot.act(Guest::open_display)).await?;
    Ok(upgrade.on_upgrade(async move |mut socket| {
        let mut typed = Bytes::new();
        while is_welcome()
            && let Some(output) = viewing.during(|| pump(&mut display, &typed)).flatten()
        {
            match exchange(&mut socket, output).await {
                Some(more) => typed = more,
                None => return,
            }
        }
        let _unless_gone = socket.send(Message::Close(None)).await;
    }))
}

/// `None` if the display has ended, or takes no more input: RFB cannot lose a byte.
fn pump(display: &mut Display, typed: &[u8]) -> Option<Vec<u8>> {
    let mut output = vec![0; MAX_MESSAGE_BYTES];
    let length = match display {
        Display::Line(line, doorbell) => {
            (line.to_board.room() >= typed.len()).then(|| line.to_board.write_all(typed))?;
            let length = line.to_base.peek(&mut output).len();
            line.to_base.consume(length);
            if length + typed.len() > 0 {
                doorbell.raise();
            }
            length
        }
        Display::Socket(socket) => {
            socket
                .set_nonblocking(true)
                .and_then(|()| socket.write_all(typed))
                .ok()?;
            match socket.read(&mut output) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => 0,
                other => other.ok().filter(|&length| length > 0)?,
            }
        }
    };
    output.truncate(length);
    Some(output)
}
