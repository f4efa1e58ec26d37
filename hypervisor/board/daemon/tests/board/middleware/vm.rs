//! A slot with the real QEMU, whose firmware only halts. The lab's tests have guests in it.

use std::fs;

use rustix::process::Signal;
use serde_json::json;

use super::{QUOTA, exists, modules};
use crate::server::*;

const HALT: u8 = 0xf4;
const SLOT: &str = "[[slot]]\nname = 'b0'\nmac = '52:54:00:00:00:00'\nvolume_size = '16M'\n\
    vhost_user = 'switch'\nvm = { cpus = 1, memory = '128M', kvm = false, \
    firmware_code = 'flash', firmware_variables = 'flash' }";

/// A VM would outlive the daemon.
struct PoweredOff<'a>(&'a Server);

impl Drop for PoweredOff<'_> {
    fn drop(&mut self) {
        let path = system(0) + "/Actions/ComputerSystem.Reset";
        let request = self.0.request("POST", &path);
        let _ = with_json(request, json!({"ResetType": "ForceOff"})).send();
    }
}

/// QEMU's monitor takes an NMI only once every device is set up.
fn has_vsock(server: &Server) -> bool {
    server.reset(0, "Nmi");
    let record = fs::read_to_string(server.path("run/slots/b0/qemu.pid")).unwrap();
    let (id, _) = record.split_once(' ').unwrap();
    let options = fs::read_to_string(format!("/proc/{id}/cmdline")).unwrap();
    options.contains("vhost-user-vsock-pci")
}

#[test]
fn a_vm_has_one_channel_for_each_power_on() {
    let server = Server::new(0, SLOT);
    let _at_the_end = PoweredOff(&server);
    fs::write(server.path("flash"), [HALT; 64 << 10]).unwrap();
    let volume = server.volume(0);
    server.reset(0, "On");
    assert!(!has_vsock(&server));

    server.change(&volume, modules(QUOTA), 200);
    server.reset(0, "ForceRestart");
    assert!(has_vsock(&server));
    let [channel, module] = server.middleware(0);
    server.replace_backend(0, 204);
    assert!(server.middleware(0)[0] == channel && !exists(module));

    signal(channel, Signal::KILL);
    until(|| server.trouble(0).contains("only by a power cycle"));
    assert!(has_vsock(&server));
    server.reset(0, "ForceRestart");
    assert!(has_vsock(&server) && server.middleware(0)[0] != channel);
    assert_eq!(server.trouble(0), "");

    fs::remove_file(server.path("lostwax-channel")).unwrap();
    server.reset(0, "ForceRestart");
    assert!(!has_vsock(&server));
    assert!(server.trouble(0).contains("without its modules"));
}
