//! An IDE driver that picks a way for each command: DMA or PIO, by interrupts or by polling.

use fastrand::Rng;
use lostwax_hal::Width;
use lostwax_mediators::storage::{Mediator, Place};

use super::controller::{Controller, Position};
use super::guest::{self, BUFFER, TABLE};
use super::regs::*;
use crate::ata::driver::{Cpu, DriverRig, Job, Machine};
use crate::ata::*;
use crate::clock::FakeClock;
use crate::number;

pub type IdeRig = DriverRig<Cable>;

/// A disk, with an optical drive on the same cable.
#[derive(Clone)]
pub struct Cable {
    controller: Controller,
    disk: Position,
}

impl Machine for Cable {
    fn assemble(drive: Drive, clock: FakeClock, random: &mut Rng) -> (Self, Box<dyn Mediator>) {
        let disk = Position::ALL[random.usize(..4)];
        let drives = [(disk, drive), (disk.neighbour(), Drive::optical())];
        let mut controller = Controller::new(drives, random.bool());
        controller.clock = clock;
        let mediator = controller.probe().remove(0);
        controller.set_free_running(true);
        (Self { controller, disk }, mediator)
    }

    fn work(&self, _: &mut Rng) {
        self.controller.step();
    }

    async fn drive(self, cpu: Cpu) {
        self.controller.set_free_running(false);
        let mut driver = Driver {
            cable: self,
            cpu,
            interrupts: 0,
            polling: false,
            multiple: 16,
        };
        loop {
            if driver.serve().await.is_err() {
                driver.reset().await;
            }
        }
    }
}

/// The driver is to give up its command and reset the channel.
struct Reset;

struct Driver {
    cable: Cable,
    cpu: Cpu,
    /// How many it has handled. They are edge-triggered, as on the ports of the PC/AT.
    interrupts: usize,
    polling: bool,
    multiple: usize,
}

impl Driver {
    fn place(&self, register: usize, width: Width) -> Place {
        guest::place(
            &self.cable.controller,
            self.cable.disk.channel,
            register,
            width,
        )
    }

    async fn read(&self, register: usize) -> u8 {
        self.cpu.read(self.place(register, Width::Byte)).await as u8
    }

    async fn write(&self, register: usize, value: u8) {
        self.cpu
            .write(self.place(register, Width::Byte), value.into())
            .await;
    }

    fn raised(&self) -> usize {
        self.cable
            .controller
            .channel(self.cable.disk.channel)
            .interrupts
    }

    async fn pause(&self) -> Result<(), Reset> {
        self.cpu.pause().await;
        if self.cpu.takes_reset() {
            Err(Reset)
        } else {
            Ok(())
        }
    }

    async fn serve(&mut self) -> Result<(), Reset> {
        self.pause().await?;
        let Some((id, job, mut data)) = self.cpu.next_job() else {
            return Ok(());
        };
        let fis = self.choose(job, data.len());
        let result = self.chatter_and_run(fis, &mut data).await;
        if result.is_err() {
            self.write(CONTROL, NIEN | SRST).await;
        }
        data.truncate(if fis.is_read() { data.len() } else { 0 });
        self.cpu
            .complete(id, matches!(result, Ok(true)).then_some(data));
        result.map(drop)
    }

    fn choose(&self, job: Job, length: usize) -> Fis {
        let mut random = self.cpu.random();
        // PIO is slow even here, so most long transfers go by DMA.
        let path = random.usize(..if length <= 8192 { 4 } else { 24 }).min(2);
        let (lba, sectors, short, long) = match job {
            Job::Read { lba, sectors } => {
                let short = [READ_SECTORS, READ_MULTIPLE, READ_DMA];
                (
                    lba,
                    sectors,
                    Some(short),
                    [READ_SECTORS_EXT, READ_MULTIPLE_EXT, READ_DMA_EXT],
                )
            }
            Job::Write {
                lba,
                sectors,
                fua: false,
            } => {
                let short = [WRITE_SECTORS, WRITE_MULTIPLE, WRITE_DMA];
                (
                    lba,
                    sectors,
                    Some(short),
                    [WRITE_SECTORS_EXT, WRITE_MULTIPLE_EXT, WRITE_DMA_EXT],
                )
            }
            Job::Write {
                lba,
                sectors,
                fua: true,
            } => (
                lba,
                sectors,
                None,
                [
                    WRITE_MULTIPLE_FUA_EXT,
                    WRITE_MULTIPLE_FUA_EXT,
                    WRITE_DMA_FUA_EXT,
                ],
            ),
            Job::Trim { blocks } => return Fis::trim(blocks),
            Job::Other(fis) => return fis,
        };
        match short.filter(|_| lba < 1 << 27 && sectors <= 256 && random.bool()) {
            Some(short) => Fis::short(short[path], lba, sectors as u8),
            None => Fis::command(long[path], lba, sectors),
        }
    }

    /// Now and then it does other things first.
    async fn chatter_and_run(&mut self, fis: Fis, data: &mut [u8]) -> Result<bool, Reset> {
        let (disk, choice) = (self.cable.disk, self.cpu.random().u8(..16));
        if choice == 0 {
            let (identify, mut answer) = (Fis::command(IDENTIFY_PACKET, 0, 0), [0; 512]);
            assert!(self.run(disk.neighbour(), identify, &mut answer).await?);
            assert_eq!(
                &answer[20..26],
                b"poitac",
                "the optical drive's serial number"
            );
        }
        if choice == 1 || (self.multiple == 0 && fis.path() == Path::PioMultiple) {
            let sectors = 1 << self.cpu.random().u8(..8);
            self.multiple = 0;
            assert!(
                self.run(disk, Fis::command(SET_MULTIPLE, 0, sectors), &mut [])
                    .await?
            );
            self.multiple = sectors.into();
        }
        self.run(disk, fis, data).await
    }

    /// Says whether the command succeeded.
    async fn run(&mut self, at: Position, fis: Fis, data: &mut [u8]) -> Result<bool, Reset> {
        assert_eq!(self.raised(), self.interrupts, "a stray interrupt");
        self.polling = fis.path() != Path::Dma && self.cpu.random().u8(..4) == 0;
        self.write(CONTROL, if self.polling { NIEN } else { 0 })
            .await;
        for (register, value) in guest::loads(fis, at.unit) {
            self.write(register, value).await;
        }
        let status = match fis.path() {
            Path::Dma => self.dma(fis, data).await?,
            _ => self.pio(fis, data).await?,
        };
        assert_eq!(status & (BSY | DRQ), 0, "the command has not ended");
        Ok(status & ERR == 0)
    }

    async fn dma(&mut self, fis: Fis, data: &mut [u8]) -> Result<u8, Reset> {
        let controller = self.cable.controller.clone();
        controller.ram.put(BUFFER, data);
        guest::describe(&controller, &self.cpu.scatter(BUFFER, data.len()));
        self.cpu
            .write(self.place(BM_TABLE, Width::Dword), TABLE as u32)
            .await;
        self.write(BM_STATUS, BM_INTERRUPT | BM_ERROR).await;
        self.write(BM_COMMAND, guest::direction(fis)).await;
        let mut writes = [
            (COMMAND, fis.opcode()),
            (BM_COMMAND, guest::direction(fis) | BM_START),
        ];
        self.cpu.random().shuffle(&mut writes);
        for (register, value) in writes {
            self.write(register, value).await;
        }
        let status = self.wait(true).await?;
        assert_eq!(self.read(BM_STATUS).await, BM_INTERRUPT);
        self.write(BM_COMMAND, guest::direction(fis)).await;
        data.copy_from_slice(&controller.ram.get(BUFFER, data.len()));
        Ok(status)
    }

    async fn pio(&mut self, fis: Fis, data: &mut [u8]) -> Result<u8, Reset> {
        self.write(COMMAND, fis.opcode()).await;
        let sectors = if fis.path() == Path::PioMultiple {
            self.multiple
        } else {
            1
        };
        let width = [Width::Word, Width::Dword][self.cpu.random().usize(..2)];
        let interrupts_at_end = fis.is_write() || data.is_empty();
        for (n, block) in data
            .chunks_mut(sectors * self.cpu.sector_bytes as usize)
            .enumerate()
        {
            let status = self.wait(n > 0 || !fis.is_write()).await?;
            if status & DRQ == 0 {
                assert_eq!(status & ERR, ERR, "neither data nor an error");
                return Ok(status);
            }
            let values = block
                .chunks(width.bytes())
                .map(|bytes| number(bytes) as u32);
            let values = self
                .cpu
                .repeat(self.place(DATA, width), fis.is_write(), values.collect())
                .await;
            for (bytes, value) in block.chunks_mut(width.bytes()).zip(values) {
                bytes.copy_from_slice(&value.to_le_bytes()[..width.bytes()]);
            }
        }
        self.wait(interrupts_at_end).await
    }

    /// Returns the status, once the device is not busy.
    async fn wait(&mut self, interrupt: bool) -> Result<u8, Reset> {
        if interrupt && !self.polling {
            while self.raised() == self.interrupts {
                self.pause().await?;
            }
            self.interrupts += 1;
        } else {
            while self.read(ALT_STATUS).await & BSY != 0 {
                self.pause().await?;
            }
        }
        let status = self.read(STATUS).await;
        assert_eq!(status & BSY, 0, "an interrupt from a busy device");
        Ok(status)
    }

    async fn reset(&mut self) {
        self.write(CONTROL, NIEN | SRST).await;
        let command = self.read(BM_COMMAND).await;
        self.write(BM_COMMAND, command & !BM_START).await;
        self.write(CONTROL, NIEN).await;
        while self.read(STATUS).await & BSY != 0 {
            self.cpu.pause().await;
        }
        // A command that the reset cut short may have changed the size of a block.
        (self.interrupts, self.multiple) = (self.raised(), 0);
    }
}
