//! `lostwax-middleware`: a channel and modules beside any QEMU VM.

use std::fs::{self, File};
use std::io::Write;
use std::num::NonZeroU64;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use lostwax_backend::protocol::socket::{self, SocketType};
use lostwax_backend::protocol::{Handle, Handles, Limits};
use lostwax_cell::wait::is_readable;
use lostwax_channel::protocol::Order;
use lostwax_common::size::Size;
use lostwax_iobond::data::Function;
use tokio::signal::unix::{SignalKind, signal};

use super::{Kind, Middleware, Site, check_quota};
use crate::process::{self, TICK, user_to_become};
use crate::redfish::metrics;
use crate::{Context, Error, Result, cli, files, share};

/// Above those of a base server, and below systemd's.
const DEFAULT_USER: u32 = 61_170;
/// How long the channel of a VM that has just ended may take to notice.
const LEAVING: Duration = Duration::from_secs(1);
const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";

const EXAMPLE: &str = "\
Example:
  lostwax-middleware --socket /run/db-0/vsock --folder /srv/db-0 --module tables --quota 20G &
  qemu-system-x86_64 -m 4G ... \\
      -object memory-backend-memfd,id=ram,size=4G,share=on -machine memory-backend=ram \\
      -chardev socket,id=channel,path=/run/db-0/vsock \\
      -device vhost-user-vsock-pci,chardev=channel";

/// Runs host-side modules for one QEMU VM, as its vhost-user vsock device.
///
/// SIGHUP replaces each module with the program that is installed now. SIGTERM ends the modules and
/// the device, which the VM gets back only when QEMU is started again.
#[derive(Parser)]
#[command(name = "lostwax-middleware", version, after_help = EXAMPLE)]
struct Options {
    /// Where QEMU connects. It gets the owner of its folder, and whoever may write to it has the data
    #[arg(long, value_name = "PATH")]
    socket: PathBuf,
    /// This VM's data, with a folder for each module. It is made if it is missing
    #[arg(long)]
    folder: PathBuf,
    /// A module to run, such as `tables`. Repeat it for several
    #[arg(long = "module", value_name = "NAME", required = true)]
    modules: Vec<Kind>,
    /// What each module may store, such as 20G
    #[arg(long, value_name = "SIZE", value_parser = quota)]
    quota: u64,
    /// Reads and writes each second, of all modules together
    #[arg(long, value_name = "NUMBER")]
    iops: Option<NonZeroU64>,
    /// Their bytes each second, such as 100M
    #[arg(long, value_name = "SIZE", value_parser = rate)]
    disk_bytes: Option<NonZeroU64>,
    /// For root: the channel's user and group id. The modules take those after it [default: 61170]
    #[arg(long, value_name = "ID", value_parser = clap::value_parser!(u32).range(1..1 << 31))]
    user: Option<u32>,
    /// A file to keep the counters in, as JSON
    #[arg(long, value_name = "FILE")]
    metrics: Option<PathBuf>,
}

fn bytes(text: &str) -> Result<u64, String> {
    let size = text.parse::<Size>();
    size.map(|it| it.0).map_err(|error| error.to_string())
}

fn quota(text: &str) -> Result<u64, String> {
    check_quota(bytes(text)?)
}

fn rate(text: &str) -> Result<NonZeroU64, String> {
    NonZeroU64::new(bytes(text)?).ok_or_else(|| "it must be more than 0".into())
}

pub fn main() -> ExitCode {
    cli::exit_code(serve(Options::parse()))
}

#[tokio::main(flavor = "current_thread")]
async fn serve(options: Options) -> Result<()> {
    let listen_for = |kind| signal(kind).to("listen for signals");
    let mut hangup = listen_for(SignalKind::hangup())?;
    let mut terminate = listen_for(SignalKind::terminate())?;
    let mut interrupt = listen_for(SignalKind::interrupt())?;
    let mut host = Host::open(options)?;
    tracing::info!("serving {}", host.options.socket.display());
    loop {
        let watches = host.tend();
        tokio::select! {
            _ = tokio::task::spawn_blocking(move || process::await_any(&watches, TICK)) => {}
            _ = hangup.recv() => match host.middleware.replace_modules() {
                Ok(()) => tracing::info!("reloaded"),
                Err(error) => tracing::error!("{error}; the old one goes on"),
            },
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
        }
    }
    host.middleware.dismiss()?;
    files::remove(&host.options.socket)
}

struct Host {
    options: Options,
    listener: UnixListener,
    middleware: Middleware,
    /// What the file of metrics has.
    published: String,
    _alone: File,
}

impl Host {
    fn open(options: Options) -> Result<Self> {
        if let Some(id) = options.user.filter(|&id| user_to_become(id).is_none()) {
            return Err(Error::Invalid(format!(
                "cannot become the user {id}; run as root, or leave --user out"
            )));
        }
        let programs = process::own_folder()?;
        let mut kinds = options.modules.iter();
        kinds.try_for_each(|kind| kind.check_installed(&programs))?;
        let folder = std::path::absolute(&options.folder).to("find the folder")?;
        let alone = files::monopolize(&folder, "lostwax-middleware")?;
        let listener = listen(&options.socket)?;
        let name = folder.file_name().unwrap_or_default().to_string_lossy();
        // It is an argument of the modules, and must not look like an option.
        let name = format!("vm-{name}");
        cli::log_as(&name);
        let mut middleware = Middleware::adopt(Site {
            name,
            runtime: runtime_folder(&folder)?,
            programs,
            first_user: options.user.unwrap_or(DEFAULT_USER),
            user_step: 1,
            is_vm: true,
        })?;
        let quotas = options.modules.iter().map(|&kind| (kind, options.quota));
        middleware.enlist(folder, quotas.collect())?;
        let mut host = Self {
            options,
            listener,
            middleware,
            published: String::new(),
            _alone: alone,
        };
        host.publish()?;
        Ok(host)
    }

    /// Returns what tells of more to do.
    fn tend(&mut self) -> Vec<OwnedFd> {
        let limits = Limits {
            iops: self.options.iops,
            disk_bytes: self.options.disk_bytes,
            ..Limits::default()
        };
        let parts = share::divide(limits, &self.middleware.demands());
        self.middleware.limit(&parts);
        if let Err(error) = self.welcome() {
            tracing::warn!("{error}");
        }
        self.middleware.tend(None);
        let _tried_again = self.publish();
        let mut watches = self.middleware.watches();
        watches.extend(self.listener.try_clone().map(OwnedFd::from));
        watches
    }

    /// Gives a QEMU that has connected a channel of its own.
    fn welcome(&mut self) -> Result<()> {
        if !is_readable(&self.listener, Duration::ZERO).to("wait for QEMU")? {
            return Ok(());
        }
        let (socket, _) = self.listener.accept().to("accept QEMU's connection")?;
        let last = self.middleware.channel().and_then(|it| it.deathwatch());
        if last.is_some_and(|it| !process::await_any(&[it], LEAVING)) {
            return Err(Error::Conflict(
                "refused a second VM; give each its own lostwax-middleware".into(),
            ));
        }
        self.middleware.unplug()?;
        self.middleware.replace_channel(&mut || {
            let handle = Handle::Socket(Function::Socket as u8);
            let handles = Handles::default().with_copy(handle, &socket);
            Ok((Order::ServeVm, handles.to("copy QEMU's connection")?))
        })?;
        tracing::info!("a VM has connected");
        Ok(())
    }

    fn publish(&mut self) -> Result<()> {
        let Some(path) = &self.options.metrics else {
            return Ok(());
        };
        let text = format!("{:#}\n", metrics::middleware(&self.middleware.view()));
        if text != self.published {
            let draft = path.with_added_extension("new");
            // The folder may be that of QEMU's user, who could leave a link in the draft's place.
            files::remove(&draft)?;
            let written = File::create_new(&draft)
                .and_then(|mut file| file.write_all(text.as_bytes()))
                .and_then(|()| fs::rename(&draft, path));
            written.to(format_args!("write {}", path.display()))?;
            self.published = text;
        }
        Ok(())
    }
}

/// Giving the socket's folder to QEMU's user lets that user connect.
fn listen(path: &Path) -> Result<UnixListener> {
    let doing = format_args!("listen at {}", path.display());
    if socket::connect::<UnixStream>(path, SocketType::STREAM).is_ok() {
        return Err(Error::Conflict(format!(
            "another program listens at {}; stop it, or name another socket",
            path.display()
        )));
    }
    let listener = socket::listen(path, SocketType::STREAM).to(doing)?;
    let owner = path.with_file_name(".").metadata().to(doing)?.uid();
    std::os::unix::fs::lchown(path, user_to_become(owner), None).to(doing)?;
    Ok(listener)
}

/// Process ids mean nothing after a reboot, so it is emptied then.
fn runtime_folder(folder: &Path) -> Result<PathBuf> {
    let boot = files::read_text(Path::new(BOOT_ID))?;
    let all = folder.join(".run");
    let runtime = all.join(boot.trim());
    if !runtime.exists() {
        files::remove_folder(&all)?;
    }
    files::make_folder(&runtime).map(|()| runtime)
}
