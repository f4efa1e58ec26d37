//! An IO-Bond card in software, whose board is a QEMU machine with no disk or NIC of its own.

use std::fs;
use std::io;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Parser;
use lostwax_backend::protocol::Handle;
use lostwax_board::hardware::{Button, Display, Hardware, Launch, Vm, VmPlan};
use lostwax_board_sim::{Card, Description, Machine, Wires};
use lostwax_cell::wait::Signal;
use lostwax_iobond::control::Command;

const MODEL: &str = "Emulated board";
const FACTORY_VERSION: u64 = 1 << 32;

/// Stands in for one compute board and its card.
#[derive(Parser)]
#[command(name = "lostwax-card", version)]
struct Options {
    /// Where lostwax-board finds the card
    #[arg(long)]
    socket: PathBuf,
    /// The folder of its flash
    #[arg(long)]
    state: PathBuf,
    /// The folder of its emulator's sockets
    #[arg(long)]
    runtime: PathBuf,
    #[arg(long)]
    name: String,
    #[arg(long)]
    cpus: u32,
    #[arg(long)]
    memory_mib: u32,
    /// The firmware that it comes with
    #[arg(long)]
    code: PathBuf,
    #[arg(long)]
    variables: PathBuf,
}

struct Board {
    vm: Vm,
    flash: PathBuf,
    flash_bytes: u32,
    version: u64,
}

impl Board {
    fn new(options: Options) -> io::Result<Self> {
        fs::create_dir_all(&options.state)?;
        fs::create_dir_all(&options.runtime)?;
        let state = std::path::absolute(&options.state)?;
        let flash = state.join("code.fd");
        let mut board = Self {
            flash_bytes: options.code.metadata()?.len() as u32,
            version: FACTORY_VERSION,
            vm: Vm::new(VmPlan {
                name: options.name,
                cpus: options.cpus,
                memory_mib: options.memory_mib,
                kvm: false,
                user: None,
                code: options.code,
                factory_variables: options.variables,
                variables: state.join("variables.fd"),
                folder: options.runtime,
            }),
            flash,
        };
        board.read_flash();
        board.power_off()?;
        Ok(board)
    }

    /// The flash is a link to a file that is named after its version, so both change at once.
    fn read_flash(&mut self) {
        let name = fs::read_link(&self.flash).ok();
        if let Some(version) = name
            .as_deref()
            .and_then(Path::to_str)
            .and_then(|it| it.parse().ok())
        {
            (self.version, self.vm.plan.code) = (version, self.flash.clone());
        }
    }
}

impl Machine for Board {
    fn describe(&self) -> Description {
        Description {
            model: MODEL.into(),
            cpus: self.vm.plan.cpus,
            memory_mib: self.vm.plan.memory_mib,
            flash_bytes: self.flash_bytes,
            firmware_version: self.version,
        }
    }

    fn power_on(
        &mut self,
        mac: [u8; 6],
        from_network: bool,
        has_channel: bool,
    ) -> io::Result<Wires> {
        let launch = Launch {
            mac,
            from_network,
            has_channel,
        };
        self.vm.prepare(launch).map_err(io::Error::other)?;
        let (_, mut sockets) = self.vm.plug().map_err(io::Error::other)?;
        if has_channel {
            sockets = sockets.and(self.vm.plug_channel().map_err(io::Error::other)?.1);
        }
        Ok(Wires {
            functions: [
                sockets.take(Handle::Socket(0))?,
                sockets.take(Handle::Socket(1))?,
            ],
            channel: sockets.take(Handle::Socket(2)).ok(),
            serial: sockets.take(Handle::SerialSocket)?,
        })
    }

    fn power_off(&mut self) -> io::Result<()> {
        self.vm.power_off().map_err(io::Error::other)
    }

    fn press(&mut self, button: Command) -> io::Result<()> {
        let button = if button == Command::Nmi {
            Button::Nmi
        } else {
            Button::Power
        };
        self.vm.press(button).map_err(io::Error::other)
    }

    fn erase_variables(&mut self) -> io::Result<()> {
        self.vm.wipe().map_err(io::Error::other)
    }

    fn flash(&mut self, version: u64, code: &[u8]) -> io::Result<()> {
        let (draft, name) = (self.flash.with_extension("new"), version.to_string());
        fs::write(&draft, code)?;
        fs::rename(&draft, self.flash.with_file_name(&name))?;
        std::os::unix::fs::symlink(name, &draft)?;
        fs::rename(&draft, &self.flash)?;
        self.read_flash();
        Ok(())
    }

    fn display(&mut self) -> io::Result<UnixStream> {
        match self.vm.open_display().map_err(io::Error::other)? {
            Display::Socket(socket) => Ok(socket),
            Display::Line(..) => unreachable!("a VM has no card"),
        }
    }
}

fn main() -> ExitCode {
    let options = Options::parse();
    lostwax_board::cli::log_as(&options.name);
    let socket = options.socket.clone();
    match Board::new(options).and_then(|board| Card::new(&socket, board)?.run(&Signal::new()?)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
