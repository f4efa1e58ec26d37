use std::fs;
use std::os::unix::fs::FileExt;

use lostwax_store::{BindError, Extent, ExtentKind, Store, View};
use lostwax_wire::{
    CHUNK_BYTES, ChunkIndex, Object, SLOTS_PER_HOLE_PAGE, Slot, map_partition_bytes,
};
use tempfile::NamedTempFile;

use crate::disks::{MIB, bootable, converted, noise, run};
use crate::fixture::{Fixture, assert_mentions, binding, name};

pub fn read(view: &View, offset: u64, length: u64) -> Vec<u8> {
    let mut bytes = vec![0xAA; length as usize];
    view.read_at(offset, &mut bytes).unwrap();
    bytes
}

fn fetch(view: &View, object: Object) -> [u8; CHUNK_BYTES] {
    let mut plain = [0xAA; CHUNK_BYTES];
    let blob = view.object(object).unwrap().unwrap();
    blob.decode(&mut plain).unwrap();
    plain
}

pub fn extent(view: &View, kind: ExtentKind) -> Extent {
    *view.extents().iter().find(|it| it.kind == kind).unwrap()
}

/// The chunks that the hole pages tell a node to fetch.
fn filled(view: &View) -> Vec<ChunkIndex> {
    let plan = view.plan();
    let pages = 0..plan.slots().div_ceil(SLOTS_PER_HOLE_PAGE) as u32;
    let holes: Vec<_> = pages
        .flat_map(|page| fetch(view, Object::Holes { page }))
        .collect();
    let slots = (0..plan.slots()).filter(|slot| holes[*slot as usize / 8] >> (slot % 8) & 1 == 0);
    slots.map(|it| plan.chunk_of(Slot(it)).unwrap()).collect()
}

/// The disk that a node would write.
pub fn write_out(view: &View) -> NamedTempFile {
    let disk = NamedTempFile::new().unwrap();
    for chunk in filled(view) {
        let plain = fetch(view, Object::Chunk(chunk));
        assert!(plain != [0; CHUNK_BYTES], "{chunk:?} should be a hole");
        disk.as_file().write_all_at(&plain, chunk.offset()).unwrap();
    }
    disk.as_file().set_len(view.binding().disk.bytes).unwrap();
    disk
}

/// Returns the partitions as `sgdisk` lists them: number, first and last sector, name.
pub fn verify(disk: &NamedTempFile) -> Vec<(u32, u64, u64, String)> {
    let report = run("sgdisk", &["--verify", "--print"], disk.path());
    assert!(report.contains("No problems found"), "{report}");
    for alarm in ["Warning", "ERROR", "invalid", "corrupt"] {
        assert!(!report.contains(alarm), "{report}");
    }
    let rows = report.lines().skip_while(|it| !it.starts_with("Number"));
    let row = |line: &str| {
        let cells: Vec<_> = line.split_whitespace().collect();
        let number = |at: usize| cells[at].parse::<u64>().unwrap();
        (number(0) as u32, number(1), number(2), cells[6..].concat())
    };
    rows.skip(1).map(row).collect()
}

#[test]
fn the_table_fits_disks_of_every_size() {
    let (fixture, drive) = (Fixture::new(), noise("drive", 1_500_000));
    let smallest = fixture.deploy(&bootable(), Some(&drive)).unwrap();
    let smallest = smallest.required_bytes;
    for size in [
        smallest,
        64 * MIB,
        64 * MIB + 512,
        1_000_204_886_016,
        3 << 40,
    ] {
        let deployment = fixture.deploy(&bootable(), Some(&drive)).unwrap();
        let view = fixture.store.bind(&deployment, &binding(size)).unwrap();
        let [config, map] = [ExtentKind::ConfigDrive, ExtentKind::Map].map(|it| extent(&view, it));
        let row = |n, at: Extent, name: &str| (n, at.start / 512, at.end() / 512 - 1, name.into());
        let expected = [
            (1, 4096, 12254, String::new()),
            row(2, config, "config-2"),
            row(3, map, "lostwax-map"),
            (15, 2048, 4095, String::new()),
        ];
        assert_eq!(verify(&write_out(&view)), expected);
        assert_eq!((config.start % MIB, config.end()), (0, map.start));
        assert!(map.start % MIB == 0 && size - map.end() < MIB + 33 * 512);

        let protected = (size / 512 - 1).min(u32::MAX.into()) as u32;
        assert_eq!(read(&view, 458, 4), protected.to_le_bytes());

        let plan = view.plan();
        let last = ChunkIndex::containing(size - 1);
        assert_eq!(plan.tables, [ChunkIndex(0), last]);
        assert!(plan.tables.iter().all(|&it| plan.slot_of(it).is_some()));
        assert!(map.length >= map_partition_bytes(plan.slots() * CHUNK_BYTES as u64));
        let mut ranges = plan.content.clone();
        ranges.insert(2, plan.map);
        assert!(ranges.is_sorted_by(|a, b| a.end() <= b.first));
    }
}

#[test]
fn nothing_of_the_image_changes_but_its_tables() {
    let (fixture, image, drive) = (Fixture::new(), bootable(), noise("drive", 100_000));
    let deployment = fixture.deploy(&image, Some(&drive)).unwrap();
    let view = fixture.store.bind(&deployment, &binding(16 * MIB)).unwrap();
    let disk = fs::read(write_out(&view)).unwrap();
    assert!(disk == read(&view, 0, 16 * MIB));

    let (tables_end, old_backup) = (34 * 512, image.len() - 33 * 512);
    let config = extent(&view, ExtentKind::ConfigDrive).start as usize;
    let is_zero = |bytes: &[u8]| bytes == vec![0; bytes.len()];
    assert_eq!(disk[..446], image[..446]);
    assert_eq!(disk[568..584], image[568..584], "the disk's GUID");
    assert_eq!(disk[1024..1152], image[1024..1152], "the root's entry");
    assert!(disk[tables_end..old_backup] == image[tables_end..old_backup]);
    assert!(is_zero(&disk[old_backup..config]));
    assert!(disk[config..].starts_with(&drive));
    assert!(is_zero(&disk[config + drive.len()..disk.len() - 33 * 512]));
}

#[test]
fn the_root_can_grow_to_the_partitions_at_the_end() {
    let fixture = Fixture::new();
    let deployment = fixture.deploy(&bootable(), None).unwrap();
    let view = fixture.store.bind(&deployment, &binding(1 << 30)).unwrap();
    let disk = write_out(&view);
    run("sgdisk", &["-d", "1", "-n", "1:2M:0"], disk.path());
    let partitions = verify(&disk);
    assert_eq!(partitions[0].2 + 1, 1022 * MIB / 512);
    assert_eq!(partitions[1].3, "lostwax-map");
    assert_eq!(partitions.len(), 3);
}

#[test]
fn an_image_that_was_enlarged_spans_hole_pages_and_loses_its_stale_backup() {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, converted(&bootable(), &["-O", "qcow2"])).unwrap();
    let path = file.path().to_str().unwrap();
    run("qemu-img", &["resize", "-f", "qcow2", path], "40G".as_ref());

    let fixture = Fixture::new();
    let deployment = fixture.deploy(&fs::read(&file).unwrap(), None).unwrap();
    let view = fixture.store.bind(&deployment, &binding(1 << 36)).unwrap();
    assert_eq!(verify(&write_out(&view)).len(), 3);
    assert_eq!(read(&view, 6 * MIB - 512, 512), [0; 512]);
    assert!(view.object(Object::Holes { page: 1 }).unwrap().is_some());
}

/// `sgdisk` cannot treat a file as having 4096-byte sectors, so this one is read by hand.
#[test]
fn an_image_with_4096_byte_sectors_gets_tables_in_those_units() {
    let put = |bytes: &mut [u8], at: usize, values: &[u64]| {
        let values: Vec<_> = values.iter().flat_map(|it| it.to_le_bytes()).collect();
        bytes[at..][..values.len()].copy_from_slice(&values);
    };
    let seal = |header: &mut [u8], entries: &[u8]| {
        header[88..92].copy_from_slice(&crc32fast::hash(entries).to_le_bytes());
        header[16..20].fill(0);
        let crc = crc32fast::hash(&header[..92]);
        header[16..20].copy_from_slice(&crc.to_le_bytes());
    };
    let mut image = bootable();
    let (mut header, mut entries) = (image[512..1024].to_vec(), image[1024..][..16_384].to_vec());
    put(&mut entries, 32, &[512, 1530]);
    put(&mut entries, 14 * 128 + 32, &[256, 511]);
    put(&mut header, 24, &[1, 1535, 6, 1530]);
    seal(&mut header, &entries);
    image[512..8192].fill(0);
    image[4096..][..512].copy_from_slice(&header);
    image[8192..][..16_384].copy_from_slice(&entries);

    let fixture = Fixture::new();
    let deployment = fixture.deploy(&image, None).unwrap();
    let mut asked = binding(16 * MIB);
    let refusal = fixture.store.bind(&deployment, &asked).err().unwrap();
    assert_mentions(refusal, &["made for 4096-byte", "has 512-byte"]);
    asked.disk.sector_bytes = 4096;
    let view = fixture.store.bind(&deployment, &asked).unwrap();

    let entries = read(&view, 2 * 4096, 16_384);
    let mut expected = entries.clone();
    put(&mut expected, 128 + 32, &[14 * 256, 15 * 256 - 1]);
    assert!(entries == expected && read(&view, 4091 * 4096, 16_384) == expected);
    for (lba, alternate, entries_lba) in [(1, 4095, 2), (4095, 1, 4091)] {
        put(&mut header, 24, &[lba, alternate, 6, 4090]);
        put(&mut header, 72, &[entries_lba]);
        seal(&mut header, &entries);
        assert_eq!(read(&view, lba * 4096, 512), header);
    }
}

#[test]
fn only_what_the_plan_names_can_be_fetched() {
    let fixture = Fixture::new();
    let deployment = fixture.deploy(&bootable(), None).unwrap();
    let view = fixture.store.bind(&deployment, &binding(1 << 30)).unwrap();
    let plan = view.plan();
    for outside in [
        Object::Chunk(plan.content[0].end()),
        Object::Chunk(plan.map.first),
        Object::Chunk(ChunkIndex(u64::MAX)),
        Object::Holes { page: 1 },
    ] {
        assert!(view.object(outside).unwrap().is_none(), "{outside:?}");
    }
    assert!(fetch(&view, Object::Chunk(ChunkIndex(2))) == [0; CHUNK_BYTES]);
}

#[test]
fn a_disk_that_does_not_suit_is_refused_with_the_numbers_and_binds_nothing() {
    let fixture = Fixture::new();
    let deployment = fixture.deploy(&bootable(), None).unwrap();
    let required = deployment.required_bytes;
    let refusal = |change: fn(&mut lostwax_wire::DiskIdentity)| {
        let mut asked = binding(required);
        change(&mut asked.disk);
        fixture.store.bind(&deployment, &asked).err().unwrap()
    };
    let sizes = [required - 512, required].map(|it| it.to_string());
    assert_mentions(
        refusal(|it| it.bytes -= 512),
        &["too small", &sizes[0], &sizes[1]],
    );
    assert_mentions(
        refusal(|it| it.sector_bytes = 4096),
        &["512-byte", "4096-byte"],
    );
    assert_mentions(refusal(|it| it.sector_bytes = 0), &["0-byte"]);
    assert_mentions(refusal(|it| it.bytes += 1), &["impossible size"]);
    assert_mentions(
        refusal(|it| it.bytes = u64::MAX - 511),
        &["impossible size"],
    );
    assert_mentions(refusal(|it| it.model = "m".repeat(129)), &["model"]);
    assert!(fixture.store.view(&deployment).unwrap().is_none());
}

#[test]
fn a_view_is_made_once_for_one_machine_and_disk() {
    let fixture = Fixture::new();
    let deployment = fixture.deploy(&bootable(), Some(b"\0drive")).unwrap();
    let asked = binding(16 * MIB);
    let first = fixture.store.bind(&deployment, &asked).unwrap();

    // Not even another image under the old name changes it.
    fs::remove_file(fixture.folder.path().join("images/image")).unwrap();
    fixture.import("image", &noise("other", 4096)).unwrap();
    let store = Store::open(fixture.folder.path()).unwrap();
    assert_eq!(store.image(&name("image")).unwrap().unwrap().size, 4096);
    let again = store.bind(&deployment, &asked).unwrap();
    assert_eq!(again.plan(), first.plan());
    assert!(read(&again, 0, 16 * MIB) == read(&first, 0, 16 * MIB));

    let mut other = asked.clone();
    other.disk.serial = "S2".into();
    assert_mentions(
        store.bind(&deployment, &other).err().unwrap(),
        &["S1", "S2"],
    );
    other.machine.0[5] = 2;
    let refusal = store.bind(&deployment, &other);
    assert!(matches!(refusal, Err(BindError::OtherMachine { .. })));
}
