//! The checks of a disk file's headers and tables, on small files that were sound.

use std::os::unix::fs::FileExt;

use arbitrary::{Result, Unstructured};
use lostwax_store::{DiskFormat, MAX_IMAGE_BYTES};

use crate::damage::damage;

const MIB: u64 = 1 << 20;

/// Every sample is a disk of this size, with one unit of data.
const SIZE: u64 = 32 << 10;

/// A file's length, and its fields by offset. All else is zeros.
type Sample = (u64, Vec<(u64, Vec<u8>)>);

/// A field made of numbers and strings.
macro_rules! field {
    ($offset:expr => $($part:expr),*) => {
        ($offset, [$(&$part[..]),*].concat())
    };
}

fn qcow2() -> Sample {
    let (word, long) = (u32::to_be_bytes, u64::to_be_bytes);
    let fields = vec![
        field!(0 => b"QFI\xFB", word(3)),
        field!(20 => word(9), long(SIZE)),
        field!(36 => word(1), long(512), long(1024), word(1)),
        field!(72 => long(0)),
        field!(512 => long(1536)),
        field!(1536 => long(2048), long(1 << 62 | 2560)),
    ];
    (3072, fields)
}

fn vmdk() -> Sample {
    let (word, long) = (u32::to_le_bytes, u64::to_le_bytes);
    let fields = vec![
        field!(0 => b"KDMV", word(1), word(0)),
        field!(12 => long(SIZE / 512), long(8), long(1), long(1)),
        field!(44 => word(128), long(0), long(2), long(4)),
        field!(512 => b"parentCID=ffffffff\ncreateType=\"monolithicSparse\"\nRW 64\n"),
        field!(1024 => word(3)),
        field!(1536 => word(4)),
    ];
    (6144, fields)
}

fn vhd(size: u64) -> Sample {
    let (word, long) = (u32::to_be_bytes, u64::to_be_bytes);
    let (_, footer) =
        field!(0 => b"conectix", [0; 8], long(512), [0; 24], long(size), [0; 4], word(3));
    let checksum = !footer.iter().copied().map(u32::from).sum::<u32>();
    let fields = vec![
        field!(0 => footer, word(checksum)),
        field!(512 => b"cxsparse", long(0), long(1536), word(0), word(1), word(SIZE as u32)),
        field!(1536 => word(4)),
        field!(2560 + SIZE => b"conectix"),
    ];
    (3072 + SIZE, fields)
}

fn vhdx() -> Sample {
    let (word, long, id) = (u32::to_le_bytes, u64::to_le_bytes, u128::to_be_bytes);
    let regions = 192 << 10;
    let item =
        |index: u64, name| field!(MIB + 32 * index => id(name), word(512 + 8 * index as u32));
    let fields = vec![
        field!(64 << 10 => b"head"),
        field!(regions + 8 => word(2)),
        field!(regions + 16 => id(0x06A27C8B_9047_9A4B_B8FE_575F050F886E), long(MIB)),
        field!(regions + 48 => id(0x6677C22D_23F6_0042_9D64_115E9BFD4A08), long(2 * MIB)),
        field!(MIB + 10 => [3, 0]),
        item(1, 0x3767A1CA_36FA_434D_B3B6_33F0AA44E76B),
        item(2, 0x2442A52F_1BCD_7648_B211_5DBED83BF4B8),
        item(3, 0x1DBF4181_6FA9_0947_BA47_F233A8FAAB5F),
        field!(MIB + 520 => word(MIB as u32), word(0), long(SIZE), word(512)),
        field!(2 * MIB => long((3 * MIB) | 6)),
    ];
    (4 * MIB, fields)
}

pub fn run(input: &mut Unstructured<'_>) -> Result<()> {
    let vhd_size = input.arbitrary::<Option<u64>>()?;
    let (format, (length, fields), mut is_sound) = match input.int_in_range(0..=3)? {
        0 => (DiskFormat::Qcow2, qcow2(), true),
        1 => (DiskFormat::Vmdk, vmdk(), true),
        2 => (
            DiskFormat::Vhd,
            vhd(vhd_size.unwrap_or(SIZE)),
            vhd_size.is_none(),
        ),
        _ => (DiskFormat::Vhdx, vhdx(), true),
    };
    let file = tempfile::tempfile().unwrap();
    for (offset, field) in fields {
        let written = match input.ratio(1, 4)? {
            true => damage(input, field.clone())?,
            false => field.clone(),
        };
        is_sound &= written == field;
        file.write_all_at(&written, offset).unwrap();
    }
    file.set_len(length).unwrap();
    let size = format.inspect(&file);
    assert!(size.as_ref().map_or(true, |&size| size <= MAX_IMAGE_BYTES));

    let cut = input.int_in_range(0..=length - 1)?;
    file.set_len(cut).unwrap();
    let cut_size = format.inspect(&file);
    if is_sound {
        assert_eq!(size.unwrap(), SIZE);
        assert!(cut_size.is_err(), "{format} cut to {cut} bytes");
    }
    Ok(())
}
