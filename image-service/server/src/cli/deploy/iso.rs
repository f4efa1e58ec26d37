//! The boot ISO: an El Torito disc whose one file is a FAT volume with the hypervisor and its
//! settings. An MBR names the same volume, so the image also boots from a USB stick.
//!
//! Offsets are those of ECMA-119 (ISO 9660) and El Torito 1.0.

use std::io::{self, Cursor, Write};

use fatfs::{FileSystem, FormatVolumeOptions, FsOptions};

const MIB: usize = 1 << 20;
const BLOCK: usize = 2048;
const SECTOR: usize = 512;

/// The blocks, after the system area.
const PRIMARY_DESCRIPTOR: u32 = 16;
const BOOT_DESCRIPTOR: u32 = 17;
const LAST_DESCRIPTOR: u32 = 18;
const PATHS_LITTLE_ENDIAN: u32 = 19;
const PATHS_BIG_ENDIAN: u32 = 20;
const ROOT: u32 = 21;
const CATALOG: u32 = 22;
const VOLUME: u32 = 23;

/// As an El Torito platform, and as a partition type.
const EFI: u8 = 0xEF;
const SIGNATURE: [u8; 2] = [0x55, 0xAA];

/// El Torito counts the volume's sectors in 16 bits.
pub const MAX_HYPERVISOR_BYTES: u64 = 16 << 20;

pub fn build(hypervisor: &[u8], config: &str) -> io::Result<Vec<u8>> {
    let volume = fat_volume(hypervisor, config)?;
    let (bytes, sectors) = (volume.len() as u32, (volume.len() / SECTOR) as u16);
    let mut disc = vec![0; VOLUME as usize * BLOCK];
    let mut put = |block: u32, offset: usize, fields: &[&[u8]]| {
        let bytes = fields.concat();
        disc[block as usize * BLOCK + offset..][..bytes.len()].copy_from_slice(&bytes);
    };

    let partition = [
        0,
        EFI.into(),
        VOLUME * (BLOCK / SECTOR) as u32,
        sectors.into(),
    ];
    put(0, 446, &[partition.map(u32::to_le_bytes).as_flattened()]);
    put(0, 510, &[&SIGNATURE]);

    // The root is the only folder: it has a name of one zero byte, and is its own parent.
    let little: [&[u8]; 3] = [&[1, 0], &ROOT.to_le_bytes(), &[1, 0, 0, 0]];
    put(PATHS_LITTLE_ENDIAN, 0, &little);
    put(
        PATHS_BIG_ENDIAN,
        0,
        &[&[1, 0], &ROOT.to_be_bytes(), &[0, 1, 0, 0]],
    );
    let [itself, parent] = [0, 1].map(|name| record(&[name], ROOT, BLOCK as u32));
    put(
        ROOT,
        0,
        &[&itself, &parent, &record(b"ESP.IMG;1", VOLUME, bytes)],
    );

    let names = format!("{:32}{:32}", "", "LOSTWAX");
    let blocks = both32(VOLUME + bytes / BLOCK as u32);
    let sizes = [both16(1), both16(1), both16(BLOCK as u16)].concat();
    let paths = both32(little.concat().len() as u32);
    put(
        PRIMARY_DESCRIPTOR,
        0,
        &[b"\x01CD001\x01\0", names.as_bytes()],
    );
    put(PRIMARY_DESCRIPTOR, 80, &[&blocks]);
    put(
        PRIMARY_DESCRIPTOR,
        120,
        &[&sizes, &paths, &PATHS_LITTLE_ENDIAN.to_le_bytes()],
    );
    put(PRIMARY_DESCRIPTOR, 148, &[&PATHS_BIG_ENDIAN.to_be_bytes()]);
    // After the root come seven blank names, four dates that are not given, and a version.
    let dates = b"0000000000000000\0".repeat(4);
    put(
        PRIMARY_DESCRIPTOR,
        156,
        &[&itself, &[b' '; 623], &dates, &[1]],
    );
    put(BOOT_DESCRIPTOR, 0, &[b"\0CD001\x01EL TORITO SPECIFICATION"]);
    put(BOOT_DESCRIPTOR, 71, &[&CATALOG.to_le_bytes()]);
    put(LAST_DESCRIPTOR, 0, &[b"\xFFCD001\x01"]);

    // The words of the validation entry add up to zero.
    let (header, bootable_without_emulation) = ([1, EFI], [0x88, 0, 0, 0, 0, 0]);
    let sum = u16::from_le_bytes(header).wrapping_add(u16::from_le_bytes(SIGNATURE));
    put(
        CATALOG,
        0,
        &[
            &header,
            &[0; 26],
            &sum.wrapping_neg().to_le_bytes(),
            &SIGNATURE,
        ],
    );
    put(
        CATALOG,
        32,
        &[
            &bootable_without_emulation,
            &sectors.to_le_bytes(),
            &VOLUME.to_le_bytes(),
        ],
    );

    disc.extend(volume);
    Ok(disc)
}

fn fat_volume(hypervisor: &[u8], config: &str) -> io::Result<Vec<u8>> {
    let mut volume = Cursor::new(vec![0; (hypervisor.len() / MIB + 2) * MIB]);
    fatfs::format_volume(&mut volume, FormatVolumeOptions::new())?;
    volume.set_position(0);
    let files = FileSystem::new(&mut volume, FsOptions::new())?;
    for (name, content) in [
        ("BOOTX64.EFI", hypervisor),
        ("LOSTWAX.CFG", config.as_bytes()),
    ] {
        let folder = files.root_dir().create_dir("EFI")?.create_dir("BOOT")?;
        folder.create_file(name)?.write_all(content)?;
    }
    files.unmount()?;
    Ok(volume.into_inner())
}

/// A directory record (9.1). Names have an odd length, so none needs padding.
fn record(name: &[u8], block: u32, bytes: u32) -> Vec<u8> {
    let is_folder = u8::from(block == ROOT) << 1;
    let length = name.len() as u8;
    let date_and_flags = [0, 0, 0, 0, 0, 0, 0, is_folder, 0, 0];
    let (place, volume) = ([both32(block), both32(bytes)].concat(), both16(1));
    [
        &[33 + length, 0],
        &place[..],
        &date_and_flags,
        &volume,
        &[length],
        name,
    ]
    .concat()
}

fn both16(number: u16) -> Vec<u8> {
    [number.to_le_bytes(), number.to_be_bytes()].concat()
}

fn both32(number: u32) -> Vec<u8> {
    [number.to_le_bytes(), number.to_be_bytes()].concat()
}
