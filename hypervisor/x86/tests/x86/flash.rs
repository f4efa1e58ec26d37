use std::ops::Range;

use lostwax_hal::{GuestMemory, GuestPhys, NotGuestMemory};
use lostwax_x86::flash::{self, WINDOW};

/// As in OVMF.
const VARIABLES: u64 = 0xFFC0_0000;
const CODE: u64 = 0xFFC8_4000;
const VARIABLES_GUID: u128 = 0x504F_5B07_4727_85A9_4C8B_7696_FFF1_2B8D;

/// Each volume's start, file system and length.
struct Flash(Vec<(u64, u128, u64)>);

impl GuestMemory for Flash {
    fn read(&self, GuestPhys(at): GuestPhys, into: &mut [u8]) -> Result<(), NotGuestMemory> {
        let volume = self.0.iter().find(|it| it.0 == at & !0xFFF);
        let (start, guid, length) = volume.ok_or(NotGuestMemory)?;
        let (guid, length) = (guid.to_le_bytes(), length.to_le_bytes());
        let header = [&[0; 16][..], &guid, &length, b"_FVH"].concat();
        into.copy_from_slice(&header[(at - start) as usize..][..into.len()]);
        Ok(())
    }

    fn write(&self, _: GuestPhys, _: &[u8]) -> Result<(), NotGuestMemory> {
        panic!("nothing here may write")
    }

    fn replace(&self, _: GuestPhys, _: u64, _: u64) -> Result<bool, NotGuestMemory> {
        panic!("nothing here may write")
    }
}

fn writable(volumes: &[(u64, u128, u64)]) -> Range<u64> {
    let [below, above] = flash::code(&Flash(volumes.into()));
    assert_eq!(below.start..above.end, WINDOW);
    below.end..above.start
}

#[test]
fn only_the_variables_stay_writable() {
    let volumes = [(VARIABLES, VARIABLES_GUID, 0x4_0000), (CODE, 1, 0x1000)];
    assert_eq!(writable(&volumes), VARIABLES..VARIABLES + 0x4_0000);
}

#[test]
fn a_forged_length_does_not_reach_the_code() {
    let forged = (VARIABLES, VARIABLES_GUID, u64::MAX);
    assert_eq!(writable(&[forged, (CODE, 1, 0x1000)]), VARIABLES..CODE);
    assert!(writable(&[forged]).is_empty());
    assert!(writable(&[(CODE, 1, 0x1000)]).is_empty());
}
