//! A QEMU machine that shows its guest what a board would: the same devices in the same places.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use lostwax_backend::protocol::socket::{self, SocketType};
use lostwax_backend::protocol::{Handle, Handles, Order};
use lostwax_channel::protocol as channel;
use lostwax_iobond::data::Function;
use lostwax_wire::MacAddress;
use serde_json::json;

use super::monitor::Monitor;
use super::{Button, Description, Display, Hardware, Launch};
use crate::firmware::Image;
use crate::process::Process;
use crate::{Context, Error, Result, files};

const PROGRAM: &str = "qemu-system-x86_64";
const KVM: &str = "/dev/kvm";
const RECORD: &str = "qemu.pid";
const MONITOR: &str = "monitor";
const FOLDER: &str = "qemu";
const PATIENCE: Duration = Duration::from_secs(30);

/// QEMU listens, so that a new back end need not wait for it to try again.
const SOCKETS: [(&str, Handle); 3] = [
    ("disk", Handle::Socket(Function::Disk as u8)),
    ("net", Handle::Socket(Function::Network as u8)),
    ("serial", Handle::SerialSocket),
];

pub struct VmPlan {
    pub name: String,
    pub cpus: u32,
    pub memory_mib: u32,
    pub kvm: bool,
    pub user: Option<u32>,
    pub code: PathBuf,
    pub factory_variables: PathBuf,
    /// The guest's own, which last until it is wiped.
    pub variables: PathBuf,
    /// For sockets.
    pub folder: PathBuf,
}

pub struct Vm {
    pub plan: VmPlan,
    process: Option<Process>,
    /// Our end of the vsock device's connection, until a channel has it.
    channel: Option<UnixStream>,
}

impl Vm {
    /// Takes over the machine if it runs.
    pub fn new(plan: VmPlan) -> Self {
        Self {
            process: Process::adopt(&plan.folder.join(RECORD)),
            plan,
            channel: None,
        }
    }

    /// Waits until QEMU listens. The folder is QEMU's, so a link there could lead to anybody.
    fn connect(&self, name: &str) -> io::Result<UnixStream> {
        let (path, deadline) = (
            self.plan.folder.join(FOLDER).join(name),
            Instant::now() + PATIENCE,
        );
        let ended = || io::Error::other("it has ended, and the log says why");
        let process = self.process.as_ref().ok_or_else(ended)?;
        loop {
            match socket::connect(&path, SocketType::STREAM) {
                Ok(socket) if process.is_at(&socket) => return Ok(socket),
                Ok(_) => return Err(io::Error::other("another process listens in its place")),
                Err(_) if process.ends_within(Duration::from_millis(5)) => return Err(ended()),
                Err(error) if Instant::now() >= deadline => return Err(error),
                Err(_) => {}
            }
        }
    }

    fn monitor(&self) -> io::Result<Monitor> {
        Monitor::open(self.connect(MONITOR)?)
    }

    fn make_folder(&self) -> io::Result<File> {
        let path = self.plan.folder.join(FOLDER);
        if path.exists() {
            fs::remove_dir_all(&path)?;
        }
        fs::create_dir(&path)?;
        std::os::unix::fs::chown(&path, self.plan.user, None)?;
        File::open(path)
    }

    /// The code, the variables and the sockets' folder. QEMU's user may not reach them by their
    /// paths, so it gets them open.
    fn files(&self) -> Result<[File; 3]> {
        let plan = &self.plan;
        if !plan.variables.exists() {
            let factory = fs::read(&plan.factory_variables);
            let factory = factory.to(format_args!("read {}", plan.factory_variables.display()))?;
            files::replace(&plan.variables, &factory)?;
        }
        let doing = format_args!("open {}", plan.variables.display());
        let variables = files::private().open(&plan.variables).to(doing)?;
        std::os::unix::fs::fchown(&variables, plan.user, None).to(doing)?;
        let code = File::open(&plan.code).to(format_args!("read {}", plan.code.display()))?;
        let folder = self
            .make_folder()
            .to(format_args!("write to {}", plan.folder.display()))?;
        Ok([code, variables, folder])
    }

    fn options(
        &self,
        files: &[File; 3],
        channel: Option<RawFd>,
        launch: Launch,
    ) -> Vec<(&str, String)> {
        let plan = &self.plan;
        let [code, variables, folder] = files
            .each_ref()
            .map(|file| format!("/proc/self/fd/{}", file.as_raw_fd()));
        // Without KVM, QEMU 7.2 crashes when a vhost-user NIC has MSI-X.
        let (accelerator, cpu, vectors) = match plan.kvm {
            true => ("kvm", "host", ""),
            false => ("tcg,thread=multi", "EPYC,-svm,check=off", ",vectors=0"),
        };
        let (queues, mac) = (Function::Disk.queues(), MacAddress(launch.mac));
        let boot = if launch.from_network {
            ",bootindex=0"
        } else {
            ""
        };
        let mut options = vec![
            ("-name", plan.name.clone()),
            (
                "-sandbox",
                "on,obsolete=deny,elevateprivileges=deny,spawn=deny".into(),
            ),
            ("-accel", accelerator.into()),
            ("-cpu", cpu.into()),
            ("-smp", plan.cpus.to_string()),
            (
                "-object",
                format!(
                    "memory-backend-memfd,id=ram,size={}M,share=on",
                    plan.memory_mib
                ),
            ),
            ("-machine", "q35,sata=off,memory-backend=ram".into()),
            (
                "-drive",
                format!("if=pflash,format=raw,readonly=on,file={code}"),
            ),
            ("-drive", format!("if=pflash,format=raw,file={variables}")),
            ("-vnc", "none".into()),
            ("-device", "VGA,addr=1,romfile=".into()),
            (
                "-netdev",
                "vhost-user,id=net,chardev=net,vhostforce=on".into(),
            ),
            (
                "-device",
                format!(
                    "virtio-net-pci,addr=2,netdev=net,mac={mac},disable-legacy=on,romfile={vectors}{boot}"
                ),
            ),
            (
                "-device",
                format!(
                    "vhost-user-blk-pci,addr=3,chardev=disk,num-queues={queues},queue-size=256,disable-legacy=on,bootindex=1"
                ),
            ),
            ("-serial", "chardev:serial".into()),
            ("-mon", format!("{MONITOR},mode=control")),
        ];
        let names = SOCKETS.map(|(name, _)| name).into_iter().chain([MONITOR]);
        let listener = |name| format!("socket,id={name},path={folder}/{name},server=on,wait=off");
        options.extend(names.map(|name| ("-chardev", listener(name))));
        // QEMU neither waits for this device's connection nor takes a second, so it is born with one.
        if let Some(fd) = channel {
            let device = "vhost-user-vsock-pci,addr=4,chardev=channel,disable-legacy=on";
            options.push(("-chardev", format!("socket,id=channel,fd={fd}")));
            options.push(("-device", device.into()));
        }
        options
    }

    fn spawn(
        &self,
        files: &[File; 3],
        channel: Option<RawFd>,
        launch: Launch,
    ) -> io::Result<Process> {
        let mut command = Command::new(PROGRAM);
        command
            .args(["-nodefaults", "-no-user-config"])
            .current_dir("/");
        for (option, value) in self.options(files, channel, launch) {
            command.args([option, &value]);
        }
        let kvm = self.plan.kvm.then(|| fs::metadata(KVM)).transpose();
        let kvm = kvm.map_err(|_| {
            io::Error::other(format!(
                "there is no {KVM}; load its module, or set kvm = false"
            ))
        })?;
        if let Some(user) = self.plan.user {
            command
                .uid(user)
                .gid(kvm.map_or(user, |device| device.gid()));
        }
        let passed: Vec<_> = files.iter().map(File::as_raw_fd).chain(channel).collect();
        #[allow(unsafe_code)]
        // SAFETY: between fork and exec it only calls fcntl, on descriptors that are open.
        unsafe {
            command.pre_exec(move || {
                let failed = passed
                    .iter()
                    .any(|&fd| libc::fcntl(fd, libc::F_SETFD, 0) < 0);
                if failed {
                    Err(io::Error::last_os_error())
                } else {
                    Ok(())
                }
            });
        }
        Process::spawn(command.stdin(Stdio::null()).stdout(Stdio::null()))
    }
}

impl Hardware for Vm {
    fn describe(&mut self) -> Result<Description> {
        self.process.take_if(|process| !process.is_running());
        Ok(Description {
            model: "Virtual machine".into(),
            cpus: self.plan.cpus,
            memory_mib: self.plan.memory_mib,
            firmware: None,
            is_on: self.process.is_some(),
        })
    }

    /// QEMU builds no machine until a back end has connected.
    fn prepare(&mut self, launch: Launch) -> Result<()> {
        let pair = launch.has_channel.then(UnixStream::pair).transpose();
        let (ours, theirs) = pair.to("make the channel's connection")?.unzip();
        self.channel = ours;
        let theirs = theirs.as_ref().map(UnixStream::as_raw_fd);
        let process = self.spawn(&self.files()?, theirs, launch);
        let process = self
            .process
            .insert(process.to(format_args!("start {PROGRAM}"))?);
        process.record(&self.plan.folder.join(RECORD))
    }

    fn plug(&mut self) -> Result<(Order, Handles)> {
        let mut handles = Handles::default();
        for (name, handle) in SOCKETS {
            handles = handles.with(handle, self.connect(name).to("connect to QEMU")?);
        }
        Ok((Order::ServeVm, handles))
    }

    fn plug_channel(&mut self) -> Result<(channel::Order, Handles)> {
        let spent = || Error::Conflict("a VM gets another channel only by a power cycle".into());
        let (handle, socket) = (Handle::Socket(Function::Socket as u8), self.channel.take());
        let handles = Handles::default().with(handle, socket.ok_or_else(spent)?);
        Ok((channel::Order::ServeVm, handles))
    }

    fn power_on(&mut self, _: Launch) -> Result<()> {
        Ok(())
    }

    fn power_off(&mut self) -> Result<()> {
        self.process.iter().try_for_each(Process::kill)
    }

    fn press(&mut self, button: Button) -> Result<()> {
        let command = match button {
            Button::Power => "system_powerdown",
            Button::Nmi => "inject-nmi",
        };
        let done = self
            .monitor()
            .and_then(|mut it| it.execute(command, json!({}), &[]));
        done.to(format_args!("have QEMU do {command}"))
    }

    fn wipe(&mut self) -> Result<()> {
        files::remove(&self.plan.variables)
    }

    fn check_firmware(&mut self, _: &Image<'_>) -> Result<()> {
        Err(Error::Invalid(
            "a VM's firmware is a package of the server; update that".into(),
        ))
    }

    fn flash(&mut self, image: &Image<'_>) -> Result<()> {
        self.check_firmware(image)
    }

    fn open_display(&mut self) -> Result<Display> {
        let open = || {
            let (mut monitor, (ours, theirs)) = (self.monitor()?, UnixStream::pair()?);
            monitor.execute("getfd", json!({"fdname": "viewer"}), &[theirs.as_fd()])?;
            monitor.execute(
                "add_client",
                json!({"protocol": "vnc", "fdname": "viewer"}),
                &[],
            )?;
            io::Result::Ok(Display::Socket(ours))
        };
        open().to("open QEMU's display")
    }
}
