//! The thread that wakes resident hypervisors, so that they report.

use std::thread;
use std::time::Duration;

use lostwax_wire::knock;

use super::Server;
use super::socket::Route;
use crate::fleet::Residents;

const INTERVAL: Duration = Duration::from_secs(1);

pub fn wake_residents(server: &Server) {
    let mut residents = Residents::new(server.fleet.clone());
    loop {
        for address in residents.due() {
            server.socket.send(&knock(), Route::to(address));
        }
        residents.wait_for_any();
        thread::sleep(INTERVAL);
    }
}
