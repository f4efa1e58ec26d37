//! The driver of a card's control window.

use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use lostwax_backend::protocol::socket::{self, SocketType};
use lostwax_backend::protocol::{Handle, Handles, Mailbox, Order};
use lostwax_cell::wait::{Signal, is_readable};
use lostwax_channel::protocol as channel;
use lostwax_iobond::control::{self, Command, Outcome};
use lostwax_iobond::data::Function;
use lostwax_virtq::Area;

use super::{Button, Description, Display, Hardware, Launch};
use crate::firmware::{Image, Version};
use crate::{Context, Error, Result};

const PATIENCE: Duration = Duration::from_secs(30);

pub struct Card {
    socket: PathBuf,
    attachment: Option<Attachment>,
}

struct Attachment {
    /// It ends when the card is removed.
    presence: Mailbox,
    window: Area,
    doorbell: Arc<Signal>,
    /// All but the control window and its doorbell, so a back end can neither power nor flash.
    data: Handles,
    /// The signals of the vsock function, if the card has one.
    channel: Handles,
}

impl Card {
    pub fn new(socket: PathBuf) -> Self {
        let attachment = None;
        Self { socket, attachment }
    }

    /// A card that has been replaced fails once, so that its guest is seen to have gone.
    fn attachment(&mut self) -> Result<&Attachment> {
        let doing = format_args!("reach the card at {}", self.socket.display());
        let attachment = match self.attachment.take() {
            Some(it) if it.is_gone() => return Err(removed()).to(doing),
            Some(it) => it,
            None => Attachment::open(&self.socket).to(doing)?,
        };
        Ok(self.attachment.insert(attachment))
    }

    fn command(&mut self, command: Command) -> Result<()> {
        let outcome = self.attachment()?.command(command);
        let doing = format_args!("have the card do {command:?}");
        match outcome.to(doing)? {
            Outcome::Done => Ok(()),
            Outcome::WrongPower => {
                Err(Error::Conflict("the board's power has just changed".into()))
            }
            other => Err(io::Error::other(format!("its answer is {other:?}"))).to(doing),
        }
    }
}

fn removed() -> io::Error {
    io::Error::other("it has been removed")
}

impl Attachment {
    fn open(path: &std::path::Path) -> io::Result<Self> {
        let presence = Mailbox(socket::connect(path, SocketType::SEQPACKET)?);
        is_readable(&presence, PATIENCE)?
            .then_some(())
            .ok_or(io::ErrorKind::TimedOut)?;
        let ((), mut data) = presence.receive()?;
        let window = data.map(Handle::ControlWindow, control::WINDOW_BYTES)?;
        if control::IDENTITY.get(&window) != control::IDENTITY_VALUE {
            return Err(io::Error::other("it is not an IO-Bond of version 1"));
        }
        let mut channel = Handles::default();
        for signal in [Handle::Interrupt, Handle::Doorbell].map(|it| it(Function::Socket as u8)) {
            if let Ok(fd) = data.take::<OwnedFd>(signal) {
                channel = channel.with(signal, fd);
            }
        }
        let attachment = Self {
            presence,
            window,
            doorbell: Arc::new(data.take(Handle::ControlDoorbell)?),
            data,
            channel,
        };
        attachment.await_idle()?;
        Ok(attachment)
    }

    fn is_gone(&self) -> bool {
        is_readable(&self.presence, Duration::ZERO).unwrap_or(true)
    }

    /// An earlier daemon's command may be running, or may have missed its doorbell.
    fn await_idle(&self) -> io::Result<()> {
        let deadline = Instant::now() + PATIENCE;
        while control::TAIL.get(&self.window) != control::HEAD.get(&self.window) {
            if self.is_gone() {
                return Err(removed());
            } else if Instant::now() >= deadline {
                return Err(io::ErrorKind::TimedOut.into());
            }
            self.doorbell.raise();
            thread::sleep(Duration::from_millis(1));
        }
        Ok(())
    }

    fn command(&self, command: Command) -> io::Result<Outcome> {
        let (window, (code, argument)) = (&self.window, command.encode());
        self.await_idle()?;
        control::COMMAND.set(window, code);
        control::ARGUMENT.set(window, argument);
        control::HEAD.set(window, control::HEAD.get(window).wrapping_add(1));
        self.await_idle()?;
        Ok(Outcome::decode(control::OUTCOME.get(window)))
    }
}

impl Hardware for Card {
    fn describe(&mut self) -> Result<Description> {
        let (window, mut model) = (&self.attachment()?.window, [0; control::MODEL_BYTES]);
        control::model(window).bytes().read(0, &mut model);
        Ok(Description {
            model: String::from_utf8_lossy(&model)
                .trim_end_matches('\0')
                .into(),
            cpus: control::CPUS.get(window),
            memory_mib: control::MEMORY_MIB.get(window),
            firmware: Some(Version(control::FIRMWARE_VERSION.get(window))),
            is_on: control::POWER.get(window) != 0,
        })
    }

    fn prepare(&mut self, _: Launch) -> Result<()> {
        self.command(Command::Clear)
    }

    fn plug(&mut self) -> Result<(Order, Handles)> {
        let handles = self.attachment()?.data.try_clone();
        Ok((Order::ServeBoard, handles.to("copy the card's handles")?))
    }

    fn plug_channel(&mut self) -> Result<(channel::Order, Handles)> {
        let it = self.attachment()?;
        if it.channel.is_empty() {
            return Err(Error::Conflict("the card has no vsock function".into()));
        }
        let copy = || {
            let (mut data, mut handles) = (it.data.try_clone()?, it.channel.try_clone()?);
            for memory in [Handle::DataWindow, Handle::ShadowMemory] {
                handles = handles.with(memory, data.take::<OwnedFd>(memory)?);
            }
            io::Result::Ok((channel::Order::ServeBoard, handles))
        };
        copy().to("copy the card's handles")
    }

    /// The board has its MAC address from the back end.
    fn power_on(&mut self, Launch { from_network, .. }: Launch) -> Result<()> {
        self.command(Command::PowerOn { from_network })
    }

    fn power_off(&mut self) -> Result<()> {
        self.command(Command::PowerOff)
    }

    fn press(&mut self, button: Button) -> Result<()> {
        self.command(match button {
            Button::Power => Command::PowerButton,
            Button::Nmi => Command::Nmi,
        })
    }

    fn wipe(&mut self) -> Result<()> {
        self.command(Command::EraseVariables)?;
        self.command(Command::Clear)
    }

    fn check_firmware(&mut self, image: &Image<'_>) -> Result<()> {
        let board = self.describe()?;
        let flash_bytes = control::FLASH_BYTES.get(&self.attachment()?.window) as usize;
        let installed = board.firmware.unwrap_or_default();
        let refusal = if image.model != board.model {
            format!(
                "the image is for {:?}, and the board is {:?}",
                image.model, board.model
            )
        } else if image.code.len() != flash_bytes {
            format!(
                "the image has {} bytes of code, and the flash {flash_bytes}",
                image.code.len()
            )
        } else if image.version < installed {
            format!(
                "the image is version {}, and the board has {installed}: firmware is never rolled back",
                image.version
            )
        } else {
            return Ok(());
        };
        Err(Error::Invalid(refusal))
    }

    fn flash(&mut self, image: &Image<'_>) -> Result<()> {
        self.check_firmware(image)?;
        let attachment = self.attachment()?;
        attachment.await_idle().to("reach the card")?;
        control::staging(&attachment.window)
            .bytes()
            .write(0, image.code);
        let version = image.version.0;
        self.command(Command::Flash { version })
    }

    fn open_display(&mut self) -> Result<Display> {
        self.command(Command::OpenDisplay)?;
        let it = self.attachment()?;
        Ok(Display::Line(
            control::display(&it.window),
            it.doorbell.clone(),
        ))
    }
}
