//! Random reads through libblkio, each checked: a block of the disk begins with its own offset.

use std::io;
use std::mem::MaybeUninit;
use std::time::{Duration, Instant};

use blkio::{Blkio, Blkioq, Completion, MemoryRegion, ReqFlags};
use serde_json::json;

use crate::Result;

const BLOCK: usize = 4096;

#[derive(clap::Args)]
pub struct Options {
    socket: String,
    #[arg(long)]
    depth: usize,
    /// Spin for completions, and take no interrupts
    #[arg(long)]
    poll: bool,
}

struct Reader {
    queue: Blkioq,
    buffers: MemoryRegion,
    blocks: u64,
    /// For each buffer, which block it is reading, and since when.
    flights: Vec<(u64, Instant)>,
}

impl Reader {
    fn buffer(&self, index: usize) -> *mut u8 {
        (self.buffers.addr + index * BLOCK) as *mut u8
    }

    fn submit(&mut self, index: usize, now: Instant) {
        let offset = fastrand::u64(..self.blocks) * BLOCK as u64;
        self.flights[index] = (offset, now);
        self.queue
            .read(offset, self.buffer(index), BLOCK, index, ReqFlags::empty());
    }

    fn measure(&mut self, time: Duration) -> Result<serde_json::Value> {
        let (start, mut open) = (Instant::now(), self.flights.len());
        let (mut latencies, mut end) = (Vec::new(), start);
        let mut completions: Vec<_> = (0..open)
            .map(|_| MaybeUninit::<Completion>::uninit())
            .collect();
        (0..open).for_each(|index| self.submit(index, start));
        while open > 0 {
            let mut patience = Duration::from_secs(30);
            let count = self
                .queue
                .do_io(&mut completions, 1, Some(&mut patience), None)?;
            end = Instant::now();
            for completion in &completions[..count] {
                // SAFETY: `do_io` has filled in this many.
                let Completion { user_data, ret, .. } = *unsafe { completion.assume_init_ref() };
                let (offset, since) = self.flights[user_data];
                // SAFETY: the buffer is mapped and aligned, and the device has given it back.
                let mark = unsafe { self.buffer(user_data).cast::<u64>().read_volatile() };
                if ret != 0 || mark != offset {
                    return Err(format!(
                        "the read at {offset} has failed, or has brought another block"
                    )
                    .into());
                }
                latencies.push((end - since).as_nanos().min(u32::MAX.into()) as u32);
                match end < start + time {
                    true => self.submit(user_data, end),
                    false => open -= 1,
                }
            }
        }
        latencies.sort_unstable();
        let microseconds =
            |thousandths| f64::from(latencies[(latencies.len() - 1) * thousandths / 1000]) / 1e3;
        Ok(json!({
            "iops": latencies.len() as f64 / (end - start).as_secs_f64(),
            "p50_us": microseconds(500),
            "p999_us": microseconds(999),
            "longest_us": microseconds(1000),
        }))
    }
}

pub fn run(options: &Options) -> Result<()> {
    let mut disk = Blkio::new("virtio-blk-vhost-user")?;
    disk.set_str("path", &options.socket)?;
    disk.connect()?;
    disk.set_i32("num-queues", (!options.poll).into())?;
    disk.set_i32("num-poll-queues", options.poll.into())?;
    let mut started = disk.start()?;
    let buffers = disk.alloc_mem_region(options.depth * BLOCK)?;
    disk.map_mem_region(&buffers)?;
    let mut reader = Reader {
        queue: started
            .queues
            .pop()
            .or(started.poll_queues.pop())
            .ok_or("it has no queue")?,
        buffers,
        blocks: disk.get_u64("capacity")? / BLOCK as u64,
        flights: vec![(0, Instant::now()); options.depth],
    };
    for line in io::stdin().lines() {
        println!(
            "{}",
            reader.measure(Duration::try_from_secs_f64(line?.parse()?)?)?
        );
    }
    Ok(())
}
