//! Reading qcow2 with imago, in the sandbox.

use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::sync::mpsc::{Receiver, sync_channel};
use std::thread;

use imago::qcow2::Qcow2;
use imago::{DenyImplicitOpenGate, FormatAccess, FormatDriverBuilder};

use super::{DiskFormat, Fault, Layout};

type Disk = FormatAccess<imago::file::File>;

/// Sends the layout of `image`, and then the bytes of its runs. The threads take the runs in turn.
pub(in crate::import) fn run(image: File, mut socket: File, threads: usize) -> Result<(), Fault> {
    let layout = &Layout::of(&image, DiskFormat::Qcow2)?;
    let disk = &open(image).map_err(damaged)?;
    layout.send(&mut socket)?;
    thread::scope(|scope| {
        let start_lane = |lane| {
            let (sender, receiver) = sync_channel(1);
            let mut runs = layout.runs().skip(lane).step_by(threads);
            scope.spawn(move || runs.all(|run| sender.send(read(disk, run)).is_ok()));
            receiver
        };
        let lanes: Vec<Receiver<_>> = (0..threads).map(start_lane).collect();
        for block in lanes.iter().cycle().map_while(|lane| lane.recv().ok()) {
            socket.write_all(&block.map_err(damaged)?)?;
        }
        Ok(())
    })
}

fn open(image: File) -> io::Result<Disk> {
    let builder = Qcow2::<imago::file::File>::builder(image.try_into()?);
    let qcow2 = builder.backing(None).data_file(None);
    Ok(FormatAccess::new(qcow2.open(DenyImplicitOpenGate())?))
}

fn read(disk: &Disk, run: Range<u64>) -> io::Result<Vec<u8>> {
    let mut block = vec![0; (run.end - run.start) as usize];
    disk.read(&mut block[..], run.start)?;
    Ok(block)
}

fn damaged(error: io::Error) -> Fault {
    Fault::damaged(error.to_string())
}
