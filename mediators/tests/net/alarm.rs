//! The interrupt that wakes a resident hypervisor.

use std::cell::RefCell;
use std::rc::Rc;

use lostwax_hal::{Registers, Width};
use lostwax_mediators::net::{Message, alarm_for};
use lostwax_sim::net::network_id;

use super::*;

const MSI: usize = 0xD0;

#[derive(Clone)]
struct Config(Rc<RefCell<[u8; 256]>>);

impl Registers for Config {
    fn load(&self, offset: usize, width: Width) -> u32 {
        let bytes = &self.0.borrow()[offset..][..width.bytes()];
        let push = |value, &byte| value << 8 | u32::from(byte);
        bytes.iter().rev().fold(0, push)
    }

    fn store(&self, offset: usize, width: Width, value: u32) {
        let bytes = &value.to_le_bytes()[..width.bytes()];
        self.0.borrow_mut()[offset..][..bytes.len()].copy_from_slice(bytes);
    }
}

#[test]
fn an_alarm_says_whether_it_has_rung_and_takes_its_message_along_when_dropped() {
    let (card, mut nic) = started(Model::E1000e, 1500);
    let config = Config(Rc::new([0; 256].into()));
    config.write(0x34, MSI as u32);
    config.write(MSI, 0x0080_0005);
    let function = card.function().with_config(config.clone());
    let message = Message {
        address: 0xFEE0_1000,
        data: 0x400,
    };
    let set_up = alarm_for(network_id(0x8086, 0x10D3)).unwrap();
    let alarm = set_up(&function, message).unwrap();
    let capability = [0, 4, 8, 12].map(|offset| config.read(MSI + offset));
    assert_eq!(capability, [0x0001_0005, 0xFEE0_1000, 0, 0x400]);
    assert!(!card.may_interrupt());

    for has_frame in [true, false] {
        alarm.arm();
        assert!(card.may_interrupt());
        if has_frame {
            card.arrive(&frame(0), false);
        }
        assert_eq!(alarm.disarm(), has_frame);
        assert!(!card.may_interrupt());
    }
    assert_eq!(receive_all(&mut *nic), [frame(0)]);
    drop(alarm);
    assert_eq!(config.read(MSI) >> 16 & 1, 0);
}
