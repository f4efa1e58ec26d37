//! The shipped back end, for a guest that is a program on this machine.
//!
//! Through IO-Bond, the daemon's own code looks after it. The daemon serves no guest directly but
//! its own QEMU, so there this file makes the introductions.

use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::{fs, io, thread};

use lostwax_backend::net::switch;
use lostwax_backend::protocol::socket::{self, SocketType};
use lostwax_backend::protocol::{Handle, Handles, Order, Plan};
use lostwax_board::backend::Backend;
use lostwax_board::base::Base;
use lostwax_board::config::{Config, parse_mac};
use lostwax_board::pool::{Target, Wish};
use lostwax_board::slot::Guest;
use lostwax_board_sim::{Card, Description, Machine, Wires};
use lostwax_cell::wait::Signal;
use serde_json::json;

use crate::Result;

#[derive(clap::Args)]
pub struct Options {
    /// An empty folder. The guest connects to guest.sock in it, and a switch to switch.sock
    folder: PathBuf,
    #[arg(long)]
    backend: PathBuf,
    #[arg(long)]
    volume: PathBuf,
    #[arg(long)]
    mac: String,
    /// The guest drives the NIC, and not the disk
    #[arg(long)]
    net: bool,
    /// Through the shadow rings
    #[arg(long)]
    iobond: bool,
}

/// A board with one device in use.
struct Native {
    listener: UnixListener,
    drives_net: bool,
    unused: Vec<UnixStream>,
}

impl Native {
    fn unused(&mut self) -> io::Result<UnixStream> {
        let (ours, theirs) = UnixStream::pair()?;
        self.unused.push(ours);
        Ok(theirs)
    }
}

impl Machine for Native {
    fn describe(&self) -> Description {
        Description::default()
    }

    fn power_on(&mut self, _: [u8; 6], _: bool, _: bool) -> io::Result<Wires> {
        let mut functions = [self.listener.accept()?.0, self.unused()?];
        functions.rotate_left(self.drives_net.into());
        let serial = self.unused()?;
        Ok(Wires {
            functions,
            channel: None,
            serial,
        })
    }

    fn power_off(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn run(options: &Options) -> Result<()> {
    let guest = Native {
        listener: listen(&options.folder.join("guest.sock"))?,
        drives_net: options.net,
        unused: Vec::new(),
    };
    match options.iobond {
        true => through_iobond(options, guest),
        false => directly(options, guest),
    }
}

fn listen(path: &Path) -> io::Result<UnixListener> {
    socket::listen(path, SocketType::STREAM)
}

fn directly(options: &Options, mut guest: Native) -> Result<()> {
    let plan = Plan {
        mac: parse_mac(&options.mac)?,
        volume_bytes: options.volume.metadata()?.len(),
        ..Plan::default()
    };
    let switch = listen(&options.folder.join("switch.sock"))?;
    let Wires {
        functions: [disk, net],
        serial,
        ..
    } = guest.power_on(plan.mac, false, false)?;
    let mut backend = Backend::spawn(&options.backend, "direct", &plan)?;
    let sockets = Handles::default()
        .with(Handle::Socket(0), disk)
        .with(Handle::Socket(1), net);
    backend.serve(
        &options.folder,
        Order::ServeVm,
        sockets.with(Handle::SerialSocket, serial),
    )?;
    let (kind, volume) = Target::Path(options.volume.clone()).open()?;
    backend.order_with(
        Order::Volume(kind),
        &Handles::default().with(Handle::Volume, volume),
    )?;
    if options.net {
        backend.order_with(Order::Uplink, &switch::greet(switch.accept()?.0)?)?;
    }
    println!("{}", json!({"backend": backend.id()}));
    io::copy(&mut io::stdin(), &mut io::sink())?;
    Ok(backend.end()?)
}

fn through_iobond(options: &Options, guest: Native) -> Result<()> {
    let (path, bytes) = (
        options.folder.join("board.toml"),
        options.volume.metadata()?.len(),
    );
    let (backend, volume, mac) = (
        json!(options.backend),
        json!(options.volume),
        json!(options.mac),
    );
    let config = format!(
        r#"
        name = "bench"
        listen = "127.0.0.1:0"
        tls_cert = "unused"
        tls_key = "unused"
        state = "state"
        runtime = "run"
        backend = {backend}
        account = [{{ name = "unused", role = "ReadOnly", password_file = "unused" }}]
        pool = {{ folder = "pool", targets = [{volume}] }}
        slot = [{{ name = "board", mac = {mac}, volume_size = {bytes}, card = "card.sock", vhost_user = "switch.sock" }}]
        "#
    );
    fs::write(&path, config)?;
    let (card, removal) = (
        Card::new(&options.folder.join("card.sock"), guest)?,
        Signal::new()?,
    );
    thread::spawn(move || card.run(&removal));
    let base = Base::start(&Config::read(&path)?)?;
    let (slot, name, fill) = (&base.slots[0], "bench".into(), None);
    slot.act(|guest| {
        guest
            .create_volume(Wish {
                name,
                bytes,
                fill,
                modules: Default::default(),
            })
            .and_then(|_| guest.power_on())
    })?;
    let report = || {
        println!(
            "{}",
            json!({"backend": slot.view().backend.map(|it| it.id)})
        )
    };
    report();
    for line in io::stdin().lines() {
        match &*line? {
            "replace" => slot.act(Guest::replace_backend)?,
            limits => {
                let limits = serde_json::from_str(limits)?;
                slot.act(|guest| guest.set(Default::default(), Some(limits)))?;
            }
        }
        report();
    }
    Ok(slot.act(Guest::power_off)?)
}
