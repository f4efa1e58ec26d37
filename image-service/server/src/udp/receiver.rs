//! The thread that takes in every datagram. It waits neither for the store nor for the link.

use std::sync::Arc;
use std::time::Instant;

use lostwax_store::{Binding, OutOfOrder};
use lostwax_wire::{
    DeploymentId, Hello, MIN_DATAGRAM_BYTES, Message, Nonce, Packet, Rejection, Reply, Request,
    Sealed, SessionId, Stage, State, Status,
};

use super::Server;
use super::fetch::FetchJob;
use super::line::PeerLine;
use super::peer::Peer;
use super::sessions::Sessions;
use super::socket::{Inbox, Route};
use super::work::{Write, WriteJob};
use crate::fleet::Word;
use crate::node_log::{sanitize, sanitize_finding};

/// Why a datagram was not served.
pub enum Unserved {
    Rejected(Rejection),
    /// The deployment's record must be read first.
    Unready(DeploymentId),
}

impl From<Rejection> for Unserved {
    fn from(rejection: Rejection) -> Self {
        Self::Rejected(rejection)
    }
}

pub fn serve_socket(server: &Server) {
    loop {
        server.socket.wait_for_datagrams();
        take_batch(server, &mut server.inbox.lock());
    }
}

/// For a thread that is out of work. With every CPU busy, the receiving thread can be a time slice
/// late, in which a node's whole window runs dry.
pub fn stand_in(server: &Server) {
    if let Some(mut inbox) = server.inbox.try_lock() {
        take_batch(server, &mut inbox);
    }
}

fn take_batch(server: &Server, inbox: &mut Inbox) {
    server.socket.receive(inbox, |datagram, from| {
        // No request is longer.
        if datagram.len() > MIN_DATAGRAM_BYTES {
            return;
        }
        match receive(server, datagram, from) {
            Ok(()) => {}
            Err(Unserved::Rejected(rejection)) => reject(server, rejection, from),
            Err(Unserved::Unready(id)) => server.lobby.seat(id, datagram, from),
        }
    });
}

/// A datagram that is not served is left as it was.
pub fn receive(server: &Server, datagram: &mut [u8], from: Route) -> Result<(), Unserved> {
    let sessions = &mut server.sessions.lock();
    let mut receiver = Receiver { server, sessions };
    match Packet::parse(datagram) {
        Ok(Packet::Hello(hello)) => receiver.greet(hello, from),
        Ok(Packet::Sealed(sealed)) => receiver.open(sealed, from),
        Err(lostwax_wire::Error::Version(_)) => Err(Rejection::Version.into()),
        Ok(Packet::Welcome(_) | Packet::Rejection(_)) | Err(_) => Ok(()),
    }
}

pub fn reject(server: &Server, rejection: Rejection, to: Route) {
    server.meters.rejections.increment(1);
    server.socket.send_rationed(&rejection.datagram(), to);
}

struct Receiver<'a> {
    server: &'a Server,
    sessions: &'a mut Sessions,
}

impl Receiver<'_> {
    fn greet(&mut self, hello: Hello, from: Route) -> Result<(), Unserved> {
        let member = self.server.fleet.get(hello.deployment());
        let member = member.filter(|member| !member.is_deleted() && member.attend());
        let member = member.ok_or(Unserved::Unready(hello.deployment()))?;
        if let Some(welcome) = self.sessions.welcome_for(&hello, from) {
            self.server.socket.send(welcome.datagram(), from);
            return Ok(());
        }
        // Without an unused id and a nonce, the node's next `Hello` tries again.
        let Some((id, nonce)) = draw().filter(|&(id, _)| self.sessions.get(id).is_none()) else {
            return Ok(());
        };
        let accept = || hello.accept(&member.key, id, nonce);
        let (Ok((welcome, opener)), Ok((_, sealer))) = (accept(), accept()) else {
            member.count(|traffic| traffic.wrong_key_attempts += 1);
            return Err(Rejection::WrongKey.into());
        };
        self.server.socket.send(welcome.datagram(), from);
        self.server.meters.sessions.increment(1);
        let peer = Peer::new([opener, sealer], from, member);
        self.sessions.offer(hello, welcome, peer, Instant::now());
        Ok(())
    }

    fn open(&mut self, sealed: Sealed<'_>, from: Route) -> Result<(), Unserved> {
        let peer = self.sessions.get(sealed.session());
        let peer = peer.filter(|peer| peer.route == from && !peer.member.is_deleted());
        let peer = peer.ok_or(Rejection::UnknownSession)?.clone();
        if !peer.member.attend() {
            return Err(Unserved::Unready(peer.member.id));
        }
        if let Ok(message) = peer.open(sealed) {
            self.sessions.prove(&peer, Instant::now());
            let tag = message.tag;
            if let Some(reply) = self.dispatch(&peer, message) {
                peer.reply(&self.server.socket, tag, reply);
            }
        }
        Ok(())
    }

    /// Returns the reply, unless a worker is to give it.
    fn dispatch(&self, peer: &Arc<Peer>, Message { tag, body }: Message<Request>) -> Option<Reply> {
        let member = &peer.member;
        let even_if_revoked = matches!(
            body,
            Request::Describe
                | Request::DescribeFenced
                | Request::Report(_)
                | Request::Patrol(_)
                | Request::Farewell(_)
                | Request::Checked
                | Request::Progress { .. }
                | Request::HandOver { .. }
                | Request::Abort { .. }
                | Request::Fit { .. }
        );
        if !even_if_revoked && let Err(revoked) = member.ensure_alive() {
            return Some(Reply::Refused(revoked.to_string()));
        }
        let is_of_check = matches!(
            body,
            Request::Found { .. } | Request::Checked | Request::Log { .. } | Request::Fail { .. }
        );
        if !is_of_check && member.read(|record| record.lifecycle.is_check()) {
            return Some(Reply::Refused(OutOfOrder::Check.to_string()));
        }
        let write = match body {
            Request::Describe => Write::Describe { keeps_fence: false },
            Request::DescribeFenced => Write::Describe { keeps_fence: true },
            Request::Patrol(status) => return Some(member.patrol(status)),
            Request::Report(status) => {
                if peer.is_latest_report(tag) {
                    member.report(status);
                }
                let (state, residence) =
                    member.read(|it| (it.lifecycle.state(), it.lifecycle.residence()));
                // The answer lets it sleep, so any replica must know by then where to wake it.
                let is_resident = status.stage == Stage::Resident && state == State::Complete;
                if !is_resident {
                    return Some(Reply::Orders(member.read(|it| it.lifecycle.orders())));
                }
                if residence == Some(peer.route.node) {
                    return Some(member.instructions());
                }
                Write::Reside
            }
            Request::Offer(candidate) => {
                let matches = member.read(|record| record.hints.matches(&candidate));
                return Some(Reply::Matches(matches));
            }
            Request::Trace {
                start,
                chunks,
                last,
            } => Write::Trace {
                start,
                chunks,
                last,
            },
            Request::Locate => Write::Locate,
            Request::Log { boot, line, text } => {
                member.log(boot, line, &text);
                return Some(Reply::Done);
            }
            Request::Fetch(fetch) => {
                let job = FetchJob::new(peer.clone(), tag, fetch);
                self.server.sends.push(job);
                return None;
            }
            Request::Share(ask) => {
                let (server, peer) = (self.server.this.upgrade()?, peer.clone());
                let line = Box::new(PeerLine { server, peer });
                return self.server.multicast.ask(line, tag, ask);
            }
            Request::Bind { machine, disk } => Write::Bind(Binding { machine, disk }),
            Request::Record(milestone) => Write::Record(milestone),
            Request::Fail { cause } => Write::Fail(sanitize(&cause)),
            Request::Decline { misfit, cause } => Write::Decline(misfit, sanitize(&cause)),
            Request::Found { index, finding } => Write::Found(index, sanitize_finding(finding)),
            Request::Checked => Write::Checked,
            Request::Progress { transfer, progress } => match member.note(transfer, progress) {
                Some(verdict) => return Some(Reply::Verdict(verdict)),
                None => Write::Transfer(transfer, Word::Progress(progress)),
            },
            Request::HandOver {
                transfer,
                machine,
                disk,
            } => Write::Transfer(transfer, Word::HandOver(Binding { machine, disk })),
            Request::Abort { transfer, cause } => {
                Write::Transfer(transfer, Word::Abort(sanitize(&cause)))
            }
            Request::Fit { transfer } => Write::Transfer(transfer, Word::Fit),
            Request::Farewell(status) => {
                peer.is_latest_report(tag);
                let stage = match status.stage {
                    Stage::Stayed => Stage::Stayed,
                    _ => Stage::Left,
                };
                Write::Farewell(Status { stage, ..status })
            }
        };
        let peer = peer.clone();
        self.server.writes.push(WriteJob { peer, tag, write });
        None
    }
}

fn draw() -> Option<(SessionId, Nonce)> {
    let mut nonce = Nonce::default();
    getrandom::fill(&mut nonce).ok()?;
    Some((SessionId(getrandom::u32().ok()?), nonce))
}
