//! The registers of each model that only hold what the driver wrote, by their names in its manual.

use crate::PciId;

/// The offset of a register, and how many there are in a row.
type Bank = (usize, usize);

pub struct Model {
    pub name: &'static str,
    /// It has the 82574's queues, descriptors and MSI-X.
    pub is_express: bool,
    own: &'static [Bank],
}

impl Model {
    pub fn settings(&self) -> impl Iterator<Item = usize> {
        let banks = COMMON.iter().chain(self.own);
        banks.flat_map(|&(first, count)| (0..count).map(move |n| first + 4 * n))
    }
}

pub fn model_of(id: PciId) -> Option<&'static Model> {
    match (id.vendor, id.device) {
        (0x8086, 0x100E) => Some(&E1000),
        (0x8086, 0x10D3) => Some(&E1000E),
        _ => None,
    }
}

const COMMON: &[Bank] = &[
    (0x0028, 3),   // FCAL, FCAH, FCT
    (0x0038, 1),   // VET
    (0x00C4, 1),   // ITR
    (0x0170, 1),   // FCTTV
    (0x0410, 1),   // TIPG
    (0x0458, 1),   // AIT
    (0x0E00, 1),   // LEDCTL
    (0x1000, 1),   // PBA
    (0x2160, 1),   // FCRTL
    (0x2168, 1),   // FCRTH
    (0x2820, 1),   // RDTR
    (0x2828, 2),   // RXDCTL, RADV
    (0x2C00, 1),   // RSRPD
    (0x3820, 1),   // TIDV
    (0x3828, 2),   // TXDCTL, TADV
    (0x5000, 1),   // RXCSUM
    (0x5200, 128), // MTA
    (0x5400, 32),  // RAL and RAH
    (0x5600, 128), // VFTA
    (0x5800, 1),   // WUC
    (0x5808, 1),   // WUFC
];

const E1000: Model = Model {
    name: "e1000",
    is_express: false,
    own: &[],
};

const E1000E: Model = Model {
    name: "e1000e",
    is_express: true,
    own: &[
        (0x00DC, 8),  // EIAC, IAM, IVAR and five EITRs
        (0x0F00, 1),  // EXTCNF_CTRL
        (0x2170, 1),  // PSRCTL
        (0x2C08, 1),  // RAID
        (0x3840, 1),  // TARC0
        (0x3928, 1),  // TXDCTL1
        (0x3940, 1),  // TARC1
        (0x5008, 1),  // RFCTL
        (0x5818, 1),  // MRQC
        (0x5B00, 1),  // GCR
        (0x5B64, 1),  // GCR2
        (0x5C00, 32), // RETA
        (0x5C80, 10), // RSSRK
        (0x5F40, 1),  // FCRTV
        (0xB608, 1),  // TIMINCA
        (0xB614, 1),  // TSYNCTXCTL
        (0xB620, 1),  // TSYNCRXCTL
    ],
};
